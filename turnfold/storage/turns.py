"""Writes turns, and reads them back as they were written."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from turnfold.messages.checks import NewTurn
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.storage.statement import Program, Rows, Statement
from turnfold.text.tokens import Counter, count_text

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_STORE = (
    "turnfold.store_turns(%s, %s::json, %s::text[], %s::integer[], %s::boolean[], %s::timestamptz[], %s, %s"
)
_APPEND = f"SELECT * FROM {_STORE})"
_APPEND_AFTER = f"SELECT * FROM {_STORE}, true, %s::integer, %s::text[], %s::boolean[])"
_APPEND_IN_TRANSACTION = f"SELECT *, pg_current_xact_id()::text FROM {_STORE})"

_COLUMNS = "seq, CASE WHEN counted THEN tokens END, pinned, role, created_at, message::text"
_HISTORY = (
    f"SELECT {_COLUMNS} FROM turnfold.turns WHERE conversation_id = %s AND seq > %s ORDER BY seq LIMIT %s"
)
_NEWEST = f"SELECT {_COLUMNS} FROM turnfold.turns WHERE conversation_id = %s ORDER BY seq DESC LIMIT %s"


class Appended(NamedTuple):
    last_seq: int
    became_due: bool  # or is in use while it waits: either way a worker should be woken
    transaction: str | None = None  # the caller's, which has yet to commit


def append(
    conversation_id: str,
    turns: Sequence[NewTurn],
    *,
    key: str | None = None,
    policy: str | None = None,
    in_transaction: bool = False,
) -> Program[Appended]:
    sql = _APPEND_IN_TRANSACTION if in_transaction else _APPEND
    rows = yield Statement(
        sql, (conversation_id, *columns(turns), key, policy), patient=len(turns) > 1000, hot=True
    )
    return Appended(*rows[0])


def append_after(
    conversation_id: str,
    turns: Sequence[NewTurn],
    after: int,
    *,
    policy: str | None = None,
    keys: Sequence[str | None] | None = None,
    redacted: Sequence[bool] | None = None,
) -> Program[Appended]:
    """Raises ConversationChanged unless the last turn is `after`. `keys` and `redacted` are for restores."""
    extras = [None if values is None else list(values) for values in (keys, redacted)]
    params = (conversation_id, *columns(turns), None, policy, after, *extras)
    rows = yield Statement(_APPEND_AFTER, params, patient=len(turns) > 1000)
    return Appended(*rows[0])


def history(conversation_id: str, after: int = 0, limit: int | None = None) -> Program[list[Turn]]:
    rows = yield Statement(_HISTORY, (conversation_id, after, limit), binary=True, patient=limit is None)
    return to_turns(rows)


def newest(conversation_id: str, limit: int) -> Program[list[Turn]]:
    """The last `limit` turns, oldest first."""
    rows = yield Statement(_NEWEST, (conversation_id, limit), binary=True)
    return to_turns(rows[::-1])


def to_turns(rows: Rows, count: Counter = count_text) -> list[Turn]:
    """Rows of seq, tokens, pinned, role, time and message. Stored counts suit only the default counter."""
    messages = json.loads(f"[{','.join([row[5] for row in rows])}]")
    recount = count is not count_text
    return [
        Turn(
            seq,
            message,
            _EPOCH + timedelta(0, at) if type(at) is float else at.astimezone(UTC),
            count_message(message, count) if tokens is None or recount else tokens,
            pinned,
        )
        for (seq, tokens, pinned, _, at, _), message in zip(rows, messages, strict=True)
    ]


def columns(turns: Sequence[NewTurn]) -> tuple[str, str, str, str, str | None]:
    """Array literals written here cost a tenth of what the driver's adapter does. None holds user text."""
    texts, roles, counts, pins, times = zip(*turns, strict=True) if turns else ((),) * 5
    return (
        f"[{','.join(texts)}]",
        f"{{{','.join(roles)}}}",
        f"{{{','.join(map(str, counts))}}}",
        f"{{{','.join(['t' if pin else 'f' for pin in pins])}}}",
        f"{{{','.join([at.isoformat() if at else 'NULL' for at in times])}}}" if any(times) else None,
    )
