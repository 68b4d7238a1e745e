"""Reads conversations in the form that an export has. `export_user` and `turnfold export` share it."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from turnfold.messages.turn import zone_at
from turnfold.steps.corrections import load_corrections, local_id
from turnfold.storage.statement import Program, Rows, Statement, Work
from turnfold.tenants import name_in

EXPORT_VERSION = 1

Record = dict[str, Any]

_DERIVED = """,
    'usage', json_build_object(
        'calls', c.calls, 'prompt_tokens', c.prompt_tokens, 'completion_tokens', c.completion_tokens
    ),
    'summaries', (
        SELECT coalesce(json_agg(s ORDER BY s.number), '[]') FROM (
            SELECT number, number IS NOT DISTINCT FROM c.summary AS current, through AS covered_through, text,
                facts_text, model, timezone('UTC', created_at) AS created_at
            FROM turnfold.summaries WHERE conversation_id = c.id
        ) s
    ),
    'facts', (
        SELECT coalesce(json_agg(f ORDER BY f.seq, f.text), '[]') FROM (
            SELECT DISTINCT ON (seq, digest) seq, text, speaker, date, kind, replaced_by
            FROM turnfold.facts WHERE conversation_id = c.id ORDER BY seq, digest, generation <> c.generation
        ) f
    )
"""
_ROWS = """
SELECT CASE WHEN row_number() OVER (PARTITION BY c.id ORDER BY t.seq) = 1 THEN json_build_object(
    'id', c.id, 'policy', c.policy, 'user', c.user_id, 'title', c.title, 'metadata', c.metadata,
    'created_at', timezone('UTC', coalesce(c.created_at, turnfold.first_written(c.id, c.updated_at))),
    'updated_at', timezone('UTC', c.updated_at), 'family', c.family, 'corrections', c.corrections {derived}
)::text END, t.message::text, timezone('UTC', t.created_at), t.utc_offset,
    turnfold.turn_id(t.id, c.id, t.seq, t.created_at)::text, t.metadata::text, t.pinned, t.redacted, t.key
FROM ({chosen}) c LEFT JOIN turnfold.turns t ON t.conversation_id = c.id ORDER BY c.id, t.seq
"""
_OF_USER = "SELECT id FROM turnfold.conversations WHERE user_id = %s ORDER BY id"


def rows_sql(chosen: str, *, derived: bool) -> str:
    """A row for each turn of the conversations that `chosen` selects, or a blank one if there is no turn.

    A conversation's first row begins with its head. With `derived`, that holds its summaries and facts.
    """
    return _ROWS.format(chosen=chosen, derived=_DERIVED * derived)


def head_of(row: Sequence[Any]) -> tuple[str, Record]:
    """The conversation's key, and its record without the turns."""
    head = json.loads(row[0])
    key = head["id"]
    head |= {"id": name_in(key), "user": head["user"] and name_in(head["user"])}
    for record in (head, *head.get("summaries", ())):
        for name in ("created_at", "updated_at"):
            if record.get(name):
                record[name] = _time(datetime.fromisoformat(record[name]), None)
    if head.get("facts"):
        forgotten = {each.id for each in load_corrections(head["corrections"]).forgotten}
        for fact in head["facts"]:
            fact["forgotten"] = local_id(fact["seq"], fact["text"]) in forgotten
    return key, {"turnfold": EXPORT_VERSION} | {k: value for k, value in head.items() if value is not None}


def turn_of(row: Sequence[Any]) -> Record | None:
    _, message, at, offset, id, metadata, pinned, redacted, key = row
    if message is None:
        return None
    turn = {"at": _time(at, offset), "message": json.loads(message), "id": id}
    if metadata is not None:
        turn["metadata"] = json.loads(metadata)
    return turn | {
        k: value for k, value in (("pinned", pinned), ("redacted", redacted), ("key", key)) if value
    }


def user_head(name: str) -> Record:
    return {"turnfold": EXPORT_VERSION, "user": name}


def read_user(user: str) -> Program[Record]:
    """Each conversation is one statement, so its turns, summaries and facts are of one moment."""
    sql = rows_sql("SELECT * FROM turnfold.conversations WHERE id = %s AND user_id = %s", derived=True)
    conversations = []
    for (key,) in (yield Statement(_OF_USER, (user,), patient=True)):
        if rows := (yield Statement(sql, (key, user), binary=True, patient=True)):
            [(record,)] = yield Work(partial(_record, rows))
            conversations.append(record)
    return user_head(name_in(user)) | {"conversations": conversations}


def _record(rows: Rows) -> Record:
    return head_of(rows[0])[1] | {"turns": list(filter(None, map(turn_of, rows)))}


def _time(utc: datetime, offset: int | None) -> str:
    if offset is None:
        return f"{utc.isoformat()}Z"
    return utc.replace(tzinfo=UTC).astimezone(zone_at(offset)).isoformat()
