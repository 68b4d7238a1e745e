"""Forks, their copies of a turn, and the reads and the write of a sync."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from turnfold.errors import UnknownTurn
from turnfold.formats import Message, format_of
from turnfold.messages.checks import NewTurn, to_json
from turnfold.messages.tokens import count_message
from turnfold.storage.statement import Program, Statement

_HASH_BYTES = 16
_HASH = f"substr(sha256(convert_to(t.message::text, 'UTF8')), 1, {_HASH_BYTES})"
# It names the fork as the conversation that it writes, so this process's appends to the source go on.
_FORK = """
SELECT * FROM turnfold.fork(
    branch => turnfold.lock_briefly(%s, for_edit => false), conversation => %s, at_seq => %s
)
"""
_TURN = """
SELECT turnfold.turn_id(id, conversation_id, seq, created_at)::text, message::text
FROM turnfold.turns WHERE conversation_id = %s AND seq = %s
"""
_OUTLINE = f"""
SELECT c.last_seq, c.leading_turns, turnfold.version_of(c), c.user_id, c.policy, (
    SELECT string_agg({_HASH}, '' ORDER BY t.seq) FROM turnfold.turns t
    WHERE t.conversation_id = c.id AND t.seq BETWEEN 1 AND c.leading_turns + %s::integer
) FROM turnfold.conversations c WHERE c.id = %s
"""
_AT = """
SELECT t.* FROM unnest(%s::integer[]) w (turn), turnfold.conversations c, LATERAL (
    SELECT seq, message::text, redacted FROM turnfold.turns
    WHERE conversation_id = c.id AND seq = w.turn LIMIT 1
) t WHERE c.id = %s
"""
_SYNC = """
SELECT * FROM turnfold.sync_turns(
    turnfold.lock_briefly(%s, for_edit => false), %s, %s, %s, %s::json, %s::text[], %s::integer[],
    %s::boolean[], %s, %s, %s::json, %s::integer[], %s::json, %s::integer[]
)
"""


class Outline(NamedTuple):
    """A conversation without its text."""

    last_seq: int = 0
    leading_turns: int = 0
    version: str | None = None
    user: str | None = None
    policy: str | None = None
    hashes: Sequence[bytes] = ()  # from the first turn on


class StoredTurn(NamedTuple):
    message: Message
    hash: bytes
    redacted: bool


class Synced(NamedTuple):
    last_seq: int
    due: bool | None
    fork_due: bool | None


def hash_of(text: str) -> bytes:
    """Of a message's JSON, byte for byte."""
    return hashlib.sha256(text.encode()).digest()[:_HASH_BYTES]


def fork(conversation_id: str, new_id: str, at_seq: int | None) -> Program[tuple[int, bool]]:
    """Returns the fork's last turn number, and whether a fold is due for it."""
    rows = yield Statement(_FORK, (new_id, conversation_id, at_seq), patient=True)
    return rows[0][0], rows[0][1]


def holders(conversation_id: str, seq: int) -> Program[list[str]]:
    rows = yield Statement("SELECT * FROM turnfold.holders_of(%s, %s)", (conversation_id, seq))
    if not rows:
        raise _no_turn(seq)
    return [holder for (holder,) in rows]


def redact_copies(conversation_id: str, seq: int) -> Program[list[tuple[str, bool]]]:
    """Returns each conversation that holds the turn, and whether a fold is due for it."""
    sql = "SELECT * FROM turnfold.redact_copies(turnfold.lock_briefly(%s), %s, %s::uuid, %s::json, %s)"
    while rows := (yield Statement(_TURN, (conversation_id, seq))):
        message = json.loads(rows[0][1])
        blank = format_of(message).redacted(message)
        params = (conversation_id, seq, rows[0][0], to_json(blank), count_message(blank))
        if rows := (yield Statement(sql, params, patient=True)):
            return [(holder, due) for holder, due in rows]
    raise _no_turn(seq)


def outline(conversation_id: str, most: int) -> Program[Outline]:
    """With the hashes of the leading turns, and of `most` turns after them."""
    rows = yield Statement(_OUTLINE, (most, conversation_id), binary=True, patient=most > 1000)
    if not rows:
        return Outline()
    joined = bytes(rows[0][-1] or b"")
    hashes = [joined[at : at + _HASH_BYTES] for at in range(0, len(joined), _HASH_BYTES)]
    return Outline._make([*rows[0][:-1], hashes])


def turns_at(conversation_id: str, seqs: list[int]) -> Program[dict[int, StoredTurn]]:
    rows = (yield Statement(_AT, (seqs, conversation_id), patient=len(seqs) > 1000)) if seqs else []
    return {seq: StoredTurn(json.loads(text), hash_of(text), redacted) for seq, text, redacted in rows}


def write(
    conversation_id: str,
    seen: Outline,
    keep: int,
    batch: Sequence[NewTurn],
    *,
    prompts: Mapping[int, NewTurn],
    redacted: Sequence[bool] = (),
    replaced_as: str | None = None,
    policy: str | None = None,
    user: str | None = None,
    request: str | None = None,
) -> Program[Synced | None]:
    """Puts `batch` in place of the turns after `keep`, and `prompts` in place of those leading turns.

    Returns None if the turns have changed since `seen`.
    """
    turns = (
        _messages(batch),
        _array(t.role for t in batch),
        _array(t.tokens for t in batch),
        _array(redacted),
    )
    leading = (_array(prompts), _messages(prompts.values()), _array(t.tokens for t in prompts.values()))
    params = (conversation_id, seen.version, keep, replaced_as, *turns, policy, user, request, *leading)
    rows = yield Statement(_SYNC, params, patient=keep < seen.last_seq or len(batch) > 1000)
    return None if rows[0][0] is None else Synced(*rows[0])


def _messages(turns: Iterable[NewTurn]) -> str:
    return f"[{','.join([turn.json for turn in turns])}]"


def _array(values: Iterable[object]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def _no_turn(seq: int) -> UnknownTurn:
    return UnknownTurn(f"the conversation has no turn {seq}; `history` lists its turns. Nothing was changed.")
