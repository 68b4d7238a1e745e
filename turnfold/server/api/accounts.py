"""Users and tenants: access, erasure, usage and limits."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from turnfold.errors import InvalidSettings
from turnfold.operations.accounts import Limits, Usage
from turnfold.server.access import Operator, Reader, Writer, forbidden, unconfined
from turnfold.server.api.schemas import Parameters, given_as, given_values, listed, schema_of
from turnfold.server.errors import Refused
from turnfold.server.replies import reply
from turnfold.server.routing import JsonRoute, Name

router = APIRouter(prefix="/v1", route_class=JsonRoute, tags=["Users and tenants"])

LimitsBody = given_as(Limits)


def _day(text: str) -> date:
    """Pydantic would read a number as seconds since 1970."""
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError("expected a day such as 2026-03-01") from None


class UsageParameters(Parameters):
    since: Annotated[date, BeforeValidator(_day)] | None = Field(None, description="The first day, in UTC.")


class Erased(BaseModel):
    deleted: int = Field(description="How many conversations.")


@router.get("/users/{user}/export", response_model=dict[str, Any])
async def export_user(user: Name, caller: Reader) -> Response:
    """All that is held about a user. Saved as a file, `turnfold import` reads it."""
    return await reply(await caller.client.export_user(user))


@router.delete("/users/{user}")
async def delete_user(user: Name, caller: Writer) -> Erased:
    """Erases the user's conversations. If it is cut short, call it again."""
    return Erased(deleted=await caller.client.delete_user(user))


@router.delete("/tenants/{tenant}")
async def delete_tenant(tenant: Name, caller: Writer, request: Request) -> Erased:
    """Erases the key's own tenant, which the path must name: its conversations, policies and keys."""
    if tenant != caller.tenant:
        raise forbidden("a key erases only its own tenant, and this is not its name. Nothing was changed.")
    deleted = await caller.client.delete_tenant()
    request.app.state.keyring.forget(tenant)
    return Erased(deleted=deleted)


@router.get("/usage", response_model=listed("UsageByDay", "usage", Usage))
async def usage(caller: Reader, parameters: Annotated[UsageParameters, Query()]) -> Response:
    """The model calls and tokens of this tenant's folds, by day and model."""
    return await reply({"usage": await caller.client.usage(parameters.since)})


@router.get("/limits", response_model=schema_of(Limits))
async def limits(caller: Reader) -> Response:
    """This tenant's share of the pool. Null is no limit."""
    return await reply(await caller.client.limits())


@router.put("/tenants/{tenant}/limits", status_code=204)
async def set_limits(tenant: Name, _: Writer, __: Operator, request: Request, body: LimitsBody) -> None:  # type: ignore[valid-type]
    """Replaces any tenant's limits. It needs an operator's key."""
    try:
        given = Limits(**given_values(body))
    except InvalidSettings as error:
        raise Refused(422, type(error).__name__, f"{error} Nothing was changed.") from None
    await unconfined(request).set_limits(tenant, given)
