"""Finds what an earlier release or another analyzer stored, and this one would store differently."""

import json
from collections import defaultdict
from typing import Any

import psycopg
from sqlalchemy import ARRAY, Text, bindparam, cast, func, select

from turnfold.formats import READER_VERSION, Message, format_of
from turnfold.formats.media import UNKNOWN_SIZE
from turnfold.formats.unknown import is_prose
from turnfold.messages.text import passages, plain_text
from turnfold.models import conversations, summaries, turns
from turnfold.storage.batches import Batch, within
from turnfold.storage.queries import count_of, one, scalar, to_statement
from turnfold.storage.statement import Program

c, s, t = conversations.c, summaries.c, turns.c

_PAGE_CONVERSATIONS = 2000
_ANALYZER = bindparam("own_analyzer", type_=Text)
_AGREED = select(func.turnfold.all_workers_use(_ANALYZER))
_PAGE = (
    select(*c["id", "analyzer", "due_at"])
    .where(c.id > bindparam("after"))
    .order_by(c.id)
    .limit(_PAGE_CONVERSATIONS)
).cte()
_OUTDATED = (
    select(_PAGE.c.id)
    .where(_PAGE.c.analyzer.is_distinct_from(_ANALYZER), _PAGE.c.due_at.is_(None))
    .where(func.turnfold.indexed_through(_PAGE.c.id) > 0)
    .order_by(_PAGE.c.id)
    .limit(bindparam("most"))
    .cte()
)
_FREE = select(c.id).where(c.id.in_(select(_OUTDATED)), c.due_at.is_(None))
_MARKED = (
    conversations.update()
    .where(c.id.in_(_FREE.with_for_update(key_share=True, skip_locked=True).correlate(None)))
    .values(due_at=func.now(), sweep_at=func.now())
    .cte()
)
_MARK = select(
    count_of(_OUTDATED).label("found"),
    select(func.max(_OUTDATED.c.id)).scalar_subquery().label("last_found"),
    select(func.max(_PAGE.c.id)).scalar_subquery().label("last_seen"),
).add_cte(_MARKED)

# Of a message with a role, release 1 read only these.
_FIRST_READERS_KEYS = [
    "role",
    "content",
    "name",
    "refusal",
    "audio",
    "tool_calls",
    "tool_call_id",
    "function_call",
]
_PLACEHOLDERS = frozenset(f"[{kind}]" for kind in UNKNOWN_SIZE)
_MAYBE_UNREAD = (
    select(t.conversation_id, t.seq, cast(t.message, Text))
    .join_from(conversations, summaries, (s.conversation_id == c.id) & (s.number == c.summary))
    .join(turns, (t.conversation_id == c.id) & (t.seq <= s.through))
    .where(within(c.id), within(t.conversation_id), func.coalesce(s.reader, 1) < READER_VERSION, ~t.pinned)
    .where(
        cast(
            func.turnfold.inspect(cast(t.message, Text)).op("-")(cast(_FIRST_READERS_KEYS, ARRAY(Text))), Text
        )
        != "{}"
    )
)


def all_workers_use(analyzer: str) -> Program[bool]:
    return scalar(_AGREED, own_analyzer=analyzer)


def mark_indexes(analyzer: str, after: str, most: int) -> Program[str | None]:
    """Makes due some conversations that another analyzer indexed. Returns the id to go on from, if any."""
    page = yield from one(_MARK, own_analyzer=analyzer, after=after, most=most)
    last: str | None = page.last_found if page.found == most else page.last_seen
    return last


def unread_turns(connection: psycopg.Connection[Any], batch: Batch) -> dict[str, list[int]]:
    """By conversation, the turns that the summary covers although its summarizer was not shown them."""
    statement, found = to_statement(_MAYBE_UNREAD, **batch._asdict()), defaultdict(list)
    for id, seq, message in connection.cursor().stream(statement.sql, statement.params):
        if _was_missed(json.loads(message)):
            found[id].append(seq)
    return found


def _was_missed(message: Message) -> bool:
    if format_of(message).state(message):
        return True
    if message.get("role") is None:
        return False
    shown = plain_text({key: message[key] for key in _FIRST_READERS_KEYS if key in message})
    missed = [text for _, text in passages(message) if text not in shown]
    # A label or a placeholder is not worth folding again for.
    return any(
        not _PLACEHOLDERS.issuperset(text.split()) and (not shown or is_prose(text)) for text in missed
    )
