"""Writing and reading one conversation's turns."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Path, Query, Response
from pydantic import BaseModel, BeforeValidator, Field, SkipValidation

from turnfold.context import Context
from turnfold.errors import InvalidMessage
from turnfold.messages.turn import Turn
from turnfold.server.access import Reader, Writer
from turnfold.server.api.schemas import (
    Body,
    LastSeq,
    Message,
    Messages,
    Metadata,
    PageSize,
    Parameters,
    Whole,
    listed,
    schema_of,
)
from turnfold.server.replies import json_response, reply
from turnfold.server.routing import JsonRoute, Name

router = APIRouter(prefix="/v1/conversations/{id}", route_class=JsonRoute, tags=["Turns"])

Seq = Annotated[int, Path(ge=1, description="The turn's number.")]
Scope = Annotated[
    Literal["conversation", "user"], Field(description="`user` also draws on the user's other conversations.")
]


def _time(value: object) -> datetime:
    try:
        return datetime.fromisoformat(value if isinstance(value, str) else "")
    except ValueError:
        raise ValueError("expected a time such as 2026-03-01T09:30:00+01:00") from None


class ContextBody(Body):
    max_tokens: Whole | None = Field(default=None, description="The budget. Default: the policy's.")
    query: str | None = Field(default=None, description="Also recalls the earlier turns that bear on this.")
    recall_tokens: Whole | None = Field(
        default=None, description="The most that recall may take of the budget."
    )
    scope: Scope = "conversation"


class AppendBody(Body):
    messages: SkipValidation[list[Message] | Message]
    key: str | None = Field(default=None, description="The same as the header `Idempotency-Key`.")
    at: Annotated[datetime, BeforeValidator(_time)] | None = Field(default=None, description="Default: now.")
    pinned: bool = Field(default=False, description="Keeps the turns in the context word for word.")
    policy: str | None = Field(default=None, description="The conversation's policy from now on.")
    user: str | None = Field(default=None, description="The conversation's user, for good.")
    metadata: SkipValidation[dict[str, Any] | list[dict[str, Any] | None] | None] = Field(
        None, description="One object for all the turns, or one for each. No model sees it."
    )


class HistoryParameters(Parameters):
    after: Whole = 0
    before: Whole | None = Field(default=None, description="Pages backwards: the turns nearest to this one.")
    limit: PageSize = 100


class SearchBody(Body):
    query: str
    limit: PageSize = 10
    scope: Scope = "conversation"


class SyncBody(Body):
    messages: Messages
    user: str | None = None
    policy: str | None = None
    keep_replaced_as: str | None = Field(
        default=None, description="The id of a branch for turns that are replaced."
    )


class RewindBody(Body):
    to_seq: Whole


class UpdateTurnBody(Body):
    metadata: Metadata
    merge: bool = Field(default=False, description="Keeps the metadata's other keys.")


class RedactBody(Body):
    copies: bool = Field(default=False, description="Also erases the turn in every fork.")


class Copies(BaseModel):
    conversations: list[str]


_NEXT = "For the next page in this direction; null if there is none."
TurnPage = listed(
    "TurnPage",
    "turns",
    Turn,
    next_after=(int | None, Field(description=_NEXT)),
    next_before=(int | None, Field(description=_NEXT)),
)


@router.post("/context", response_model=schema_of(Context))
async def context(id: Name, caller: Reader, body: ContextBody | None = None) -> Response:
    """The messages for your next model call. An unknown conversation has none."""
    body = body or ContextBody()
    found = await caller.client.context(
        id, max_tokens=body.max_tokens, query=body.query, recall_tokens=body.recall_tokens, scope=body.scope
    )
    return await reply(found)


@router.post("/turns", response_model=LastSeq)
async def append(
    id: Name,
    caller: Writer,
    body: AppendBody,
    header: Annotated[
        str | None, Header(alias="Idempotency-Key", description="Makes a retry harmless.")
    ] = None,
) -> Response:
    """Stores messages, all or none. The first append makes the conversation."""
    last_seq = await caller.client.append(
        id,
        body.messages,
        key=_idempotency_key(header, body.key),
        at=body.at,
        pinned=body.pinned,
        policy=body.policy,
        user=body.user,
        metadata=body.metadata,
    )
    return json_response({"last_seq": last_seq})


@router.get("/turns", response_model=TurnPage)
async def history(id: Name, caller: Reader, page: Annotated[HistoryParameters, Query()]) -> Response:
    """A page of the original turns, oldest first."""
    turns = await caller.client.history(id, after=page.after, before=page.before, limit=page.limit + 1)
    next_after = next_before = None
    if len(turns) > page.limit and page.before is None:
        turns.pop()
        next_after = turns[-1].seq
    elif len(turns) > page.limit:
        del turns[0]
        next_before = turns[0].seq
    return await reply({"turns": turns, "next_after": next_after, "next_before": next_before})


@router.post("/search", response_model=listed("Matches", "turns", Turn))
async def search(id: Name, caller: Reader, body: SearchBody) -> Response:
    """The original turns that match, best first."""
    return await reply(
        {"turns": await caller.client.search(id, body.query, limit=body.limit, scope=body.scope)}
    )


@router.post("/sync", response_model=LastSeq)
async def sync(id: Name, caller: Writer, body: SyncBody) -> Response:
    """Stores what is new in a whole history."""
    last_seq = await caller.client.sync(
        id, body.messages, user=body.user, policy=body.policy, keep_replaced_as=body.keep_replaced_as
    )
    return json_response({"last_seq": last_seq})


@router.post("/rewind", response_model=LastSeq)
async def rewind(id: Name, caller: Writer, body: RewindBody) -> Response:
    """Drops the turns after `to_seq`."""
    return json_response({"last_seq": await caller.client.rewind(id, body.to_seq)})


@router.patch("/turns/{seq}", status_code=204)
async def update_turn(id: Name, seq: Seq, caller: Writer, body: UpdateTurnBody) -> None:
    """Replaces a turn's metadata."""
    await caller.client.update_turn(id, seq, metadata=body.metadata, merge=body.merge)


@router.post("/turns/{seq}/redact", status_code=204)
async def redact(id: Name, seq: Seq, caller: Writer, body: RedactBody | None = None) -> None:
    """Erases one turn's content, and all that was derived from it."""
    await caller.client.redact(id, seq, copies=bool(body and body.copies))


@router.get("/turns/{seq}/copies", response_model=Copies)
async def copies(id: Name, seq: Seq, caller: Reader) -> Response:
    """The other conversations that hold this turn, through forks."""
    return await reply({"conversations": await caller.client.copies(id, seq)})


def _idempotency_key(header: str | None, in_body: str | None) -> str | None:
    if header is None:
        return in_body
    try:
        header = header.encode("latin-1").decode()
    except UnicodeError:
        raise InvalidMessage("the header Idempotency-Key is not UTF-8. Nothing was stored.") from None
    if in_body not in (None, header):
        raise InvalidMessage("Idempotency-Key and the body's key differ; send only one. Nothing was stored.")
    return header
