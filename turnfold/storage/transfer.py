"""What import and export read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg

from turnfold.formats import Message
from turnfold.settings import Settings
from turnfold.storage.connecting import connect_options, translate
from turnfold.storage.statement import Program, Statement

_STATES = "SELECT id, last_seq, settled_seq, policy FROM turnfold.conversations WHERE id = ANY (%s::text[])"
_STORED = """
SELECT CASE WHEN NOT redacted THEN message::text END FROM turnfold.turns
WHERE conversation_id = %s AND seq > %s AND seq <= %s ORDER BY seq
"""
_CHOSEN = "(%(ids)s::text[] IS NULL OR c.id = ANY (%(ids)s)) AND starts_with(c.id, %(prefix)s)"
_SIZE = f"SELECT count(*), coalesce(sum(last_seq), 0) FROM turnfold.conversations c WHERE {_CHOSEN}"
_MISSING = (
    "SELECT unnest(%(ids)s::text[]) EXCEPT SELECT id FROM turnfold.conversations WHERE id = ANY (%(ids)s)"
)
_POLICIES = f"""
SELECT name, definition::text FROM turnfold.policies
WHERE (%(ids)s::text[] IS NULL AND %(prefix)s = '')
    OR name IN (SELECT policy FROM turnfold.conversations c WHERE {_CHOSEN})
ORDER BY name
"""
_TURNS = f"""
SELECT c.id, c.policy, t.created_at AT TIME ZONE 'UTC', t.pinned, t.redacted, t.key, t.message::text
FROM turnfold.conversations c LEFT JOIN turnfold.turns t ON t.conversation_id = c.id
WHERE {_CHOSEN} ORDER BY c.id, t.seq
"""


class State(NamedTuple):
    last_seq: int = 0
    settled_seq: int = 0
    policy: str | None = None  # None if there is no such conversation


class Snapshot(NamedTuple):
    conversations: int
    turns: int
    missing: list[str]
    policies: list[tuple[str, str]]
    rows: Iterator[tuple[Any, ...]]  # id, policy, time, pinned, redacted, key and message, in order


def states(ids: Sequence[str]) -> Program[dict[str, State]]:
    rows = yield Statement(_STATES, (list(ids),))
    return {row[0]: State(*row[1:]) for row in rows}


def stored_messages(conversation_id: str, after: int, through: int) -> Program[list[Message | None]]:
    """A redacted turn comes back as None."""
    rows = yield Statement(_STORED, (conversation_id, after, through))
    return [None if text is None else json.loads(text) for (text,) in rows]


def is_empty() -> Program[bool]:
    return not (yield Statement("SELECT 1 FROM turnfold.conversations LIMIT 1"))


@contextmanager
def snapshot(settings: Settings, ids: Sequence[str], prefix: str) -> Iterator[Snapshot]:
    """The data of one moment, streamed. Unlike a program it needs a transaction, so it connects itself."""
    chosen = {"ids": list(ids) or None, "prefix": prefix}
    try:
        connection = psycopg.connect(**connect_options(settings), prepare_threshold=None)
        try:
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            connection.execute("SET LOCAL statement_timeout = 0")
            ((conversations, turns),) = connection.execute(_SIZE, chosen)
            missing = sorted(id for (id,) in connection.execute(_MISSING, chosen))
            policies = connection.execute(_POLICIES, chosen).fetchall()
            rows = connection.cursor().stream(_TURNS, chosen, binary=True)
            try:
                yield Snapshot(conversations, turns, missing, policies, rows)
            finally:
                rows.close()  # type: ignore[attr-defined]
        finally:
            connection.close()
    except psycopg.Error as error:
        raise translate(error) from None
