"""What import and export read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from psycopg.rows import namedtuple_row
from sqlalchemy import Text, any_, bindparam, case, cast, exists, func, select, true

from turnfold.formats import Message
from turnfold.models import conversations, policies, turns
from turnfold.settings import Settings
from turnfold.storage.connecting import own_connection
from turnfold.storage.queries import ID, IDS, one, rows, run_on, scalar, scalars, to_statement, total
from turnfold.storage.requeue import missing
from turnfold.storage.statement import Program

c, t, p = conversations.c, turns.c, policies.c

_STATES = select(*c["id", "last_seq", "settled_seq", "policy"]).where(c.id == any_(IDS))
_STORED = (
    select(case((~t.redacted, cast(t.message, Text))))
    .where(t.conversation_id == ID, t.seq > bindparam("after"), t.seq <= bindparam("through"))
    .order_by(t.seq)
)
_SIZE = select(func.count().label("conversations"), total(c.last_seq).label("turns"))
_POLICIES = select(p.name, func.turnfold.policy_text(policies.table_valued()).label("definition")).order_by(
    p.name
)
_TURNS = (
    select(c.id, c.policy, func.timezone("UTC", t.created_at).label("at"))
    .add_columns(t.utc_offset, t.pinned, t.redacted, t.key, cast(t.message, Text))
    .outerjoin_from(conversations, turns, t.conversation_id == c.id)
    .order_by(c.id, t.seq)
)


class State(NamedTuple):
    last_seq: int = 0
    settled_seq: int = 0
    policy: str | None = None  # None if there is no such conversation


class Snapshot(NamedTuple):
    conversations: int
    turns: int
    missing: list[str]
    policies: dict[str, str]  # each definition as JSON
    rows: Iterator[Any]  # one for each turn, in order; `message` is None for a conversation without any


def states(ids: Sequence[str]) -> Program[dict[str, State]]:
    found = yield from rows(_STATES, ids=list(ids))
    return {row.id: State(row.last_seq, row.settled_seq, row.policy) for row in found}


def stored_messages(conversation_id: str, after: int, through: int) -> Program[list[Message | None]]:
    """A redacted turn comes back as None."""
    texts = yield from scalars(_STORED, conversation=conversation_id, after=after, through=through)
    return [None if text is None else json.loads(text) for text in texts]


def is_empty() -> Program[bool]:
    return scalar(select(~exists(select(c.id))))


@contextmanager
def snapshot(settings: Settings, ids: Sequence[str], prefix: str) -> Iterator[Snapshot]:
    """The data of one moment, streamed. Unlike a program it needs a transaction, so it connects itself."""
    chosen = func.starts_with(c.id, prefix) & (c.id == any_(IDS) if ids else true())
    followed = p.name.in_(select(c.policy).where(chosen)) if ids or prefix else true()
    with own_connection(settings) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0")
        size = run_on(connection, one(_SIZE.where(chosen), ids=list(ids)))
        absent = sorted(run_on(connection, missing(ids)))
        found = run_on(connection, rows(_POLICIES.where(followed), ids=list(ids)))
        definitions = {row.name: row.definition for row in found}
        read = to_statement(_TURNS.where(chosen), ids=list(ids))
        stream: Any = connection.cursor(row_factory=namedtuple_row).stream(read.sql, read.params, binary=True)
        with closing(stream):
            yield Snapshot(size.conversations, size.turns, absent, definitions, stream)
