"""For load balancers and the compose file."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

router = APIRouter(tags=["Server"])


class Health(BaseModel):
    status: Literal["ok"]


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health() -> Health:
    """Whether this process answers. It does not ask Postgres, since the proxy works without it."""
    return Health(status="ok")
