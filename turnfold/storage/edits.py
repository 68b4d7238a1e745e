"""Rewind, redact and delete."""

import hashlib
import json

from turnfold.errors import UnknownTurn
from turnfold.formats import format_of
from turnfold.messages.checks import to_json
from turnfold.messages.tokens import count_message
from turnfold.storage.statement import Program, Statement

_LOCKED = "turnfold.lock_briefly(%s)"


def rewind(conversation_id: str, to_seq: int, if_last_seq: int | None = None) -> Program[tuple[int, bool]]:
    """Returns the last turn's number, and whether a fold is due."""
    params = (conversation_id, to_seq, if_last_seq)
    rows = yield Statement(f"SELECT * FROM turnfold.rewind({_LOCKED}, %s, %s)", params, patient=True)
    return rows[0][0], rows[0][1]


def redact(conversation_id: str, seq: int) -> Program[bool]:
    """Returns whether a fold is due."""
    while True:
        rows = yield Statement(
            "SELECT message::text FROM turnfold.turns WHERE conversation_id = %s AND seq = %s",
            (conversation_id, seq),
        )
        if not rows:
            raise UnknownTurn(
                f"the conversation has no turn {seq}; `history` lists its turns. Nothing was changed."
            )
        message = json.loads(rows[0][0])
        blank = format_of(message).redacted(message)
        was = hashlib.sha256(rows[0][0].encode()).digest()
        params = (conversation_id, seq, was, to_json(blank), count_message(blank))
        rows = yield Statement(
            f"SELECT turnfold.redact({_LOCKED}, %s, %s, %s::json, %s)", params, patient=True
        )
        if rows[0][0] is not None:
            return bool(rows[0][0])


def delete(conversation_id: str) -> Program[bool]:
    rows = yield Statement(
        f"SELECT turnfold.delete_conversation({_LOCKED})", (conversation_id,), patient=True
    )
    return bool(rows[0][0])
