"""Conversations as a sidebar shows them, and what no model sees of them."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from turnfold.errors import InvalidMessage, LimitExceeded, UnknownConversation, UnknownTurn
from turnfold.messages.checks import check_metadata, check_number
from turnfold.messages.turn import Metadata
from turnfold.operations.core import Operations
from turnfold.operations.cursors import read_cursor, write_cursor
from turnfold.settings import Settings
from turnfold.storage import listing
from turnfold.storage.statement import Program, Rows
from turnfold.tenants import name_in
from turnfold.text.storable import storable

MAX_PAGE_SIZE = 1000
MAX_TITLE_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    user: str | None
    title: str | None
    metadata: Metadata
    created_at: datetime
    updated_at: datetime  # its last append
    last_seq: int
    cursor: str


def conversation(operations: Operations, id: str) -> Program[Conversation | None]:
    rows = yield from listing.one(operations.key(id))
    return _conversations(operations.tenant.name, rows)[0] if rows else None


def conversations(
    operations: Operations, user: object, limit: int, before: object
) -> Program[list[Conversation]]:
    tenant = operations.tenant
    owner = None if user is None else operations.key(user, "user")
    if check_number(limit, "limit", 1) > MAX_PAGE_SIZE:
        raise LimitExceeded(
            f"limit is over {MAX_PAGE_SIZE:,}, the most that a page holds; page with `before`."
        )
    place = None
    if before is not None:
        at, id = read_cursor(tenant.name, before)
        place = at, tenant.key(id)
    return _conversations(tenant.name, (yield from listing.page(tenant.name, owner, place, limit)))


def update(operations: Operations, id: str, title: object, metadata: object, merge: bool) -> Program[None]:
    key, settings = operations.key(id), operations.settings
    title = None if title is None else check_title(title)
    given = None if metadata is None else check_metadata(metadata, settings)
    if merge and given is not None:
        while (was := (yield from listing.metadata_of(key))) is not None:
            if (yield from listing.update(key, title, _merged(was, given, settings), was)):
                return
    elif (yield from listing.update(key, title, given)):
        return
    raise UnknownConversation("no conversation has this id; append to it first. Nothing was stored.")


def update_turn(operations: Operations, id: str, seq: int, metadata: object, merge: bool) -> Program[None]:
    key, settings = operations.key(id), operations.settings
    seq, given = check_number(seq, "seq", 1), check_metadata(metadata, settings)
    if merge:
        while (was := (yield from listing.turn_metadata(key, seq))) is not None:
            if (yield from listing.update_turn(key, seq, _merged(was[1], given, settings), was)):
                return
    elif (yield from listing.update_turn(key, seq, given)):
        return
    raise UnknownTurn(f"the conversation has no turn {seq}; `history` lists its turns. Nothing was stored.")


def check_title(title: object) -> str:
    if not isinstance(title, str):
        raise InvalidMessage(
            f"the title is of type {type(title).__name__}; pass a string. Nothing was stored."
        )
    if len(title) > MAX_TITLE_LENGTH:
        raise LimitExceeded(
            f"the title has {len(title):,} characters; the limit is {MAX_TITLE_LENGTH:,}. Nothing was stored."
        )
    if storable(title) != title:
        raise InvalidMessage(
            "the title holds NUL or a lone surrogate, which Postgres cannot store. Nothing was stored."
        )
    return title


def _merged(stored: str, given: str, settings: Settings) -> str:
    """Not in SQL, since jsonb reorders keys and refuses NUL."""
    return check_metadata(json.loads(stored) | json.loads(given), settings, "the merged metadata")


def _conversations(tenant: str, rows: Rows) -> list[Conversation]:
    # One parse is several times quicker than one for each row.
    parsed = json.loads(f"[{','.join([row[3] or '{}' for row in rows])}]")
    return [
        Conversation(
            id := name_in(key),
            user and name_in(user),
            title,
            metadata,
            created_at.astimezone(UTC),
            updated_at.astimezone(UTC),
            last_seq,
            write_cursor(tenant, updated_at, id),
        )
        for (key, user, title, _, created_at, updated_at, last_seq), metadata in zip(
            rows, parsed, strict=True
        )
    ]
