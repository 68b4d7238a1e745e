"""Conversations as wholes: listing, titles, forks, folds and deletion."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from turnfold.errors import UnknownConversation
from turnfold.operations.listing import Conversation
from turnfold.server.access import Reader, Writer
from turnfold.server.api.schemas import (
    Body,
    LastSeq,
    Metadata,
    PageSize,
    Parameters,
    Whole,
    listed,
    schema_of,
)
from turnfold.server.errors import too_many
from turnfold.server.replies import json_response, reply
from turnfold.server.routing import JsonRoute, Name

router = APIRouter(prefix="/v1/conversations", route_class=JsonRoute, tags=["Conversations"])

MAX_WAIT_SECONDS = 60
MAX_WAITS = 32  # for each tenant, since each asks Postgres five times a second
_waiting = Counter[str]()


class ListParameters(Parameters):
    user: str | None = Field(default=None, description="Only this user's.")
    limit: PageSize = 50
    before: str | None = Field(default=None, description="The last page's `next_before`.")


class UpdateBody(Body):
    title: str | None = None
    metadata: Metadata | None = None
    merge: bool = Field(default=False, description="Keeps the metadata's other keys.")


class ForkBody(Body):
    new_id: str
    at_seq: Whole | None = Field(default=None, description="The last turn to copy. Default: all.")


class WaitBody(Body):
    timeout: float = Field(default=MAX_WAIT_SECONDS, ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")


class Deleted(BaseModel):
    deleted: bool = Field(description="Whether there was one.")


ConversationPage = listed(
    "ConversationPage",
    "conversations",
    Conversation,
    next_before=(str | None, Field(description="For the next page; null once a page is not full.")),
)


@router.get("", response_model=ConversationPage)
async def conversations(caller: Reader, page: Annotated[ListParameters, Query()]) -> Response:
    """A page of conversations, last written first."""
    found = await caller.client.conversations(user=page.user, limit=page.limit, before=page.before)
    next_before = found[-1].cursor if len(found) == page.limit else None
    return await reply({"conversations": found, "next_before": next_before})


@router.get("/{id}", response_model=schema_of(Conversation))
async def conversation(id: Name, caller: Reader) -> Response:
    """Its user, title, metadata and times."""
    if (found := await caller.client.conversation(id)) is None:
        raise UnknownConversation("no conversation has this id; the first append makes one.")
    return await reply(found)


@router.patch("/{id}", status_code=204)
async def update(id: Name, caller: Writer, body: UpdateBody) -> None:
    """Sets the title or the metadata."""
    await caller.client.update(id, title=body.title, metadata=body.metadata, merge=body.merge)


@router.delete("/{id}")
async def delete(id: Name, caller: Writer) -> Deleted:
    """Erases the conversation."""
    return Deleted(deleted=await caller.client.delete(id))


@router.post("/{id}/fork", response_model=LastSeq)
async def fork(id: Name, caller: Writer, body: ForkBody) -> Response:
    """Copies the turns up to `at_seq`, with their summary, to a new conversation."""
    return json_response({"last_seq": await caller.client.fork(id, body.new_id, body.at_seq)})


@router.post("/{id}/compact", status_code=204)
async def compact(id: Name, caller: Writer) -> None:
    """Asks for a fold now, whatever the thresholds, and returns at once."""
    await caller.client.compact(id)


@router.post("/{id}/wait", status_code=204)
async def wait(id: Name, caller: Reader, body: WaitBody | None = None) -> None:
    """Waits until no fold is due, or fails with `WaitTimeout`. For scripts and tests."""
    if _waiting[caller.tenant] >= MAX_WAITS:
        raise too_many(f"this tenant is waiting on {MAX_WAITS} conversations, which is the limit.", 1)
    _waiting[caller.tenant] += 1
    try:
        await caller.client.wait(id, (body or WaitBody()).timeout)
    finally:
        _waiting[caller.tenant] -= 1
