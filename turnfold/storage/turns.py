"""Writes turns, and reads them back as they were written."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from turnfold.formats import Message
from turnfold.messages.checks import MAX_SEQ, NewTurn
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn, offset_of, zone_at
from turnfold.storage.statement import Program, Rows, Statement
from turnfold.tenants import name_in
from turnfold.text.tokens import Counter, count_text

_MESSAGE = itemgetter(4)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PARSED_AT_ONCE = 2**20  # characters
_STORE = (
    "turnfold.write_turns(%s, %s::json, %s::text[], %s::integer[], %s::boolean[], %s::timestamptz[], %s, %s"
)
_DETAILS = "offsets => %s::smallint[], metadata => %s::json, ids => %s::uuid[], user_key => %s"
_APPEND = f"SELECT * FROM {_STORE}, request => %s::json, briefly => true, {_DETAILS})"
_APPEND_PLAIN = f"SELECT * FROM {_STORE}, briefly => true)"  # each parameter costs the driver time
_APPEND_FOR_USER = f"SELECT * FROM {_STORE}, briefly => true, user_key => %s)"
_APPEND_AFTER = (
    f"SELECT * FROM {_STORE}, true, %s::integer, %s::text[], %s::boolean[], %s::json, "
    f"briefly => true, {_DETAILS})"
)
# The append takes the rewind's result, which orders the two.
_REPLACE = f"""
SELECT stored.last_seq, rewound.due OR stored.wake
FROM turnfold.rewind(turnfold.lock_briefly(%s), %s, %s) rewound,
    {_STORE}, true, rewound.last_seq, %s::text[], %s::boolean[], {_DETAILS}) stored
"""
_APPEND_IN_TRANSACTION = (
    f"SELECT *, pg_current_xact_id()::text FROM {_STORE}, request => %s::json, {_DETAILS})"
)

# For the rows `f` of a function whose columns release 1 depends on, so that it cannot gain one.
OFFSET_COLUMN = "(SELECT utc_offset FROM turnfold.turns WHERE conversation_id = %(id)s AND seq = f.seq)"

_COLUMNS = """
seq, CASE WHEN counted THEN tokens END, pinned, created_at, message::text, utc_offset,
turnfold.turn_id(id, conversation_id, seq, created_at)::text, metadata::text, conversation_id
"""
_BETWEEN = f"SELECT {_COLUMNS} FROM turnfold.turns WHERE conversation_id = %s AND seq > %s AND seq <= %s"
_AT = f"""
SELECT t.* FROM unnest(%s::text[], %s::integer[]) WITH ORDINALITY w (key, turn, place), LATERAL (
    SELECT {_COLUMNS} FROM turnfold.turns WHERE conversation_id = w.key AND seq = w.turn LIMIT 1
) t ORDER BY w.place
"""
_NEWEST = f"SELECT {_COLUMNS} FROM turnfold.turns WHERE conversation_id = %s ORDER BY seq DESC LIMIT %s"
# The newest turns, those with the given keys, and those at the given places.
_KEYED = """
SELECT t.seq, t.message::text, t.key, t.redacted FROM (
    (SELECT seq FROM turnfold.turns WHERE conversation_id = %(id)s ORDER BY seq DESC LIMIT %(newest)s)
    UNION SELECT (SELECT seq FROM turnfold.turns WHERE conversation_id = %(id)s AND key = k)
    FROM unnest(%(keys)s::text[]) k
    UNION SELECT generate_series(%(first)s::integer, %(last)s::integer)
) wanted, LATERAL (SELECT * FROM turnfold.turns WHERE conversation_id = %(id)s AND seq = wanted.seq LIMIT 1) t
"""


class KeyedTurn(NamedTuple):
    seq: int
    message: Message
    key: str | None
    redacted: bool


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
    request: str | None = None,
    user: str | None = None,
) -> Program[Appended]:
    sql = _APPEND_IN_TRANSACTION if in_transaction else _APPEND
    columns, details = columns_of(turns)
    params = (conversation_id, *columns, key, policy)
    if in_transaction or request or any(details):
        params += (request, *details, user)
    else:
        sql, params = (_APPEND_FOR_USER, (*params, user)) if user else (_APPEND_PLAIN, params)
    rows = yield Statement(sql, params, patient=len(turns) > 1000, hot=True)
    return Appended(*rows[0])


def append_after(
    conversation_id: str,
    turns: Sequence[NewTurn],
    after: int,
    *,
    last_seq: int | None = None,
    policy: str | None = None,
    keys: Sequence[str | None] | None = None,
    redacted: Sequence[bool] | None = None,
    request: str | None = None,
    user: str | None = None,
) -> Program[Appended]:
    """Raises ConversationChanged unless the last turn is `last_seq`, or else `after`. Later turns go.

    `keys` and `redacted` are for restores.
    """
    extras = [None if values is None else list(values) for values in (keys, redacted)]
    columns, details = columns_of(turns)
    stored = (conversation_id, *columns, None, policy)
    if last_seq in (None, after):
        rows = yield Statement(
            _APPEND_AFTER, (*stored, after, *extras, request, *details, user), patient=len(turns) > 1000
        )
    else:
        rows = yield Statement(
            _REPLACE, (conversation_id, after, last_seq, *stored, *extras, *details, user), patient=True
        )
    return Appended(*rows[0])


def history(
    conversation_id: str, after: int = 0, limit: int | None = None, before: int | None = None
) -> Program[list[Turn]]:
    """Oldest first. With `before`, the limit keeps those nearest to it."""
    sql = f"{_BETWEEN} ORDER BY seq {'' if before is None else 'DESC'} LIMIT %s"
    params = (conversation_id, after, MAX_SEQ if before is None else before - 1, limit)
    rows = yield Statement(sql, params, binary=True, patient=limit is None)
    return _exact_turns(rows if before is None else rows[::-1])


def at(places: Sequence[tuple[str, int]]) -> Program[list[Turn]]:
    """By conversation and number, in the order given. Those that are gone are left out."""
    if not places:
        return []
    params = [list(column) for column in zip(*places, strict=True)]
    return _exact_turns((yield Statement(_AT, params, binary=True)))


def newest(conversation_id: str, limit: int) -> Program[list[Turn]]:
    """The last `limit` turns, oldest first."""
    rows = yield Statement(_NEWEST, (conversation_id, limit), binary=True)
    return _exact_turns(rows[::-1])


def keyed(conversation_id: str, keys: list[str], newest: int, seqs: range) -> Program[list[KeyedTurn]]:
    params = {
        "id": conversation_id,
        "newest": newest,
        "keys": keys,
        "first": seqs.start,
        "last": seqs.stop - 1,
    }
    rows = yield Statement(_KEYED, params)
    return [KeyedTurn(seq, json.loads(text), key, redacted) for seq, text, key, redacted in rows]


def to_turns(rows: Rows, count: Counter = count_text) -> list[Turn]:
    """Rows that begin with seq, tokens, pinned, Unix time, message and offset. Counts suit only o200k."""
    messages = parse_messages(list(map(_MESSAGE, rows)))
    recount = count is not count_text
    return [
        Turn(
            row[0],
            message,
            (_EPOCH if row[5] is None else _epoch_at(row[5])) + timedelta(0, row[3]),
            count_message(message, count) if row[1] is None or recount else row[1],
            row[2],
        )
        for row, message in zip(rows, messages, strict=True)
    ]


@cache
def _epoch_at(offset: int) -> datetime:
    return _EPOCH.astimezone(zone_at(offset))


def _exact_turns(rows: Rows) -> list[Turn]:
    """The same with timestamps, since a float loses the microseconds of a distant year."""
    messages = parse_messages(list(map(_MESSAGE, rows)))
    return [
        Turn(
            seq,
            message,
            at.astimezone(zone_at(offset)),
            count_message(message) if tokens is None else tokens,
            pinned,
            id,
            metadata and json.loads(metadata),
            name_in(key),
        )
        for (seq, tokens, pinned, at, _, offset, id, metadata, key), message in zip(
            rows, messages, strict=True
        )
    ]


def parse_messages(texts: list[str]) -> list[Message]:
    """One parse is quickest, but it takes a copy of all the text, and holds the GIL until it ends."""
    if sum(map(len, texts)) > _PARSED_AT_ONCE:
        return [json.loads(text) for text in texts]
    messages: list[Message] = json.loads(f"[{','.join(texts)}]")
    return messages


def columns_of(turns: Sequence[NewTurn]) -> tuple[tuple[str | None, ...], tuple[str | None, ...]]:
    """The arrays that `_STORE` takes, and the first three of `_DETAILS`.

    Array literals written here cost a tenth of what the driver's adapter does. None holds user text.
    """
    texts, roles, counts, pins, times, _, metadata, ids = zip(*turns, strict=True) if turns else ((),) * 8
    instants = offsets = None
    if any(times):
        # In UTC, since Postgres refuses some offsets that Python allows.
        instants = f"{{{','.join([at.astimezone(UTC).isoformat() if at else 'NULL' for at in times])}}}"
        offsets = f"{{{','.join([str(offset_of(at)) if at else 'NULL' for at in times])}}}"
    return (
        f"[{','.join(texts)}]",
        f"{{{','.join(roles)}}}",
        f"{{{','.join(map(str, counts))}}}",
        f"{{{','.join(['t' if pin else 'f' for pin in pins])}}}",
        instants,
    ), (
        offsets,
        f"[{','.join([text or 'null' for text in metadata])}]" if any(metadata) else None,
        f"{{{','.join([id or 'NULL' for id in ids])}}}" if any(ids) else None,
    )
