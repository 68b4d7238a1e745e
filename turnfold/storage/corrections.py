"""Reads what `facts`, `remember` and `forget` work from, and stores corrections."""

import json
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

from turnfold.policy.definition import Policy, stored_policy
from turnfold.policy.view import Summary
from turnfold.steps.corrections import Corrections, load_corrections, stored_items
from turnfold.steps.facts import Fact
from turnfold.storage.statement import Program, Statement
from turnfold.storage.views import to_summary

_PAGE = 200  # summaries

_OF_USER = "SELECT id FROM turnfold.conversations WHERE user_id = %s ORDER BY updated_at, id"
_FOLDED = """
SELECT f.text, f.seq, f.speaker, f.date, f.kind, f.replaced_by, t.role
FROM turnfold.conversations c
JOIN turnfold.facts f ON f.conversation_id = c.id AND f.generation = c.generation
LEFT JOIN turnfold.turns t ON t.conversation_id = c.id AND t.seq = f.seq
WHERE c.id = %s ORDER BY f.seq, f.text
"""
_HOLDERS = """
SELECT c.id, turnfold.edit_version(c), c.last_seq, c.last_summary, c.corrections::text,
    turnfold.policy_text(p), (
        clock_timestamp() AT TIME ZONE 'UTC' + make_interval(mins => coalesce((
            SELECT utc_offset FROM turnfold.turns WHERE conversation_id = c.id AND seq = c.last_user_seq
        ), 0))
    )::date, timezone('UTC', clock_timestamp())
FROM turnfold.conversations c JOIN turnfold.policies p ON p.name = turnfold.policy_key(c.id, c.policy)
WHERE c.id = ANY (ARRAY(SELECT turnfold.holders_of_fact(%s, %s::integer, %s)))
"""
_SUMMARIES = f"""
SELECT to_json(s)::text, s.facts::text FROM turnfold.summaries s
WHERE conversation_id = %s AND number > %s::integer ORDER BY number LIMIT {_PAGE}
"""
_CORRECT = "SELECT turnfold.correct(turnfold.lock_briefly(%s), %s::integer, %s, %s::jsonb)::text"


class Source(NamedTuple):
    """Where a fact comes from. With only a conversation, that is the one holder."""

    conversation_id: str
    seq: int | None = None
    added_id: str | None = None


class Holder(NamedTuple):
    """A conversation that holds a fact, or a copy of it."""

    conversation_id: str
    version: str
    last_seq: int
    last_summary: int
    corrections: Corrections
    policy: Policy
    today: date  # the user's
    now: datetime  # in UTC, with no zone


class Change(NamedTuple):
    holder: Holder
    corrections: Corrections
    summaries: list[Summary] | None = None  # those to rewrite; None also lets a fold in flight go on


def conversations_of(user: str) -> Program[list[str]]:
    return [id for (id,) in (yield Statement(_OF_USER, (user,)))]


def folded_facts(conversation_id: str) -> Program[list[Fact]]:
    """All that the current chain of summaries has found. The table keeps no weights."""
    rows = yield Statement(_FOLDED, (conversation_id,), patient=True)
    return [
        Fact(text, seq, speaker, day, kind, replaced_by, "tool" if speaker == "tool" else role or "user")
        for text, seq, speaker, day, kind, replaced_by, role in rows
    ]


def holders(source: Source) -> Program[list[Holder]]:
    rows = yield Statement(_HOLDERS, _params(source))
    return [
        Holder(id, version, last_seq, last_summary, load_corrections(stored), stored_policy(policy), *times)
        for id, version, last_seq, last_summary, stored, policy, *times in rows
    ]


def summaries_after(conversation_id: str, number: int) -> Program[list[Summary]]:
    """A page of them, from every chain."""
    rows = yield Statement(_SUMMARIES, (conversation_id, str(number)))
    return [to_summary(json.loads(row), facts) for row, facts in rows]


def store(source: Source, changes: list[Change]) -> Program[list[str] | None]:
    """None if a holder has changed meanwhile, or else those for which a fold is due."""
    stored = json.dumps({change.holder.conversation_id: _stored(change) for change in changes})
    [(due,)] = yield Statement(_CORRECT, (*_params(source), stored), patient=True)
    return None if due is None else list(json.loads(due))


def _params(source: Source) -> tuple[str | None, ...]:
    return source.conversation_id, None if source.seq is None else str(source.seq), source.added_id


def _stored(change: Change) -> Mapping[str, Any]:
    stored: dict[str, Any] = {
        "version": change.holder.version,
        "last_summary": change.holder.last_summary,
        "corrections": stored_items(change.corrections),
    }
    if change.summaries is not None:
        stored["summaries"] = [
            {"number": s.number, "text": s.text, "facts_text": s.facts_text, "tokens": s.tokens}
            | {"facts": s.facts_json, "notes": s.notes_json}
            for s in change.summaries
        ]
    return stored
