"""What is remembered, and corrections to it."""

from fastapi import APIRouter, Response

from turnfold.operations.corrections import KnownFact
from turnfold.server.access import Reader, Writer
from turnfold.server.api.schemas import Body, listed, schema_of
from turnfold.server.replies import reply
from turnfold.server.routing import JsonRoute, Name

router = APIRouter(prefix="/v1", route_class=JsonRoute, tags=["Facts"])

Facts = listed("Facts", "facts", KnownFact)


class RememberBody(Body):
    text: str


@router.get("/conversations/{id}/facts", response_model=Facts)
async def facts(id: Name, caller: Reader) -> Response:
    """What is remembered of one conversation, with whether each fact is in the context and why not."""
    return await reply({"facts": await caller.client.facts(id)})


@router.get("/users/{user}/facts", response_model=Facts)
async def user_facts(user: Name, caller: Reader) -> Response:
    """What is remembered of all of a user's conversations."""
    return await reply({"facts": await caller.client.facts(user=user)})


@router.post("/conversations/{id}/facts", response_model=schema_of(KnownFact))
async def remember(id: Name, caller: Writer, body: RememberBody) -> Response:
    """Adds a fact."""
    return await reply(await caller.client.remember(id, body.text))


@router.delete("/facts/{fact_id}", status_code=204)
async def forget(fact_id: Name, caller: Writer) -> None:
    """Withdraws a fact for good. Its turn stays in the history."""
    await caller.client.forget(fact_id)
