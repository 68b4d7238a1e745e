"""For the inspector: a conversation at an earlier turn, its opening, folds and forks. Nothing here writes."""

import json
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import bindparam, func, select

from turnfold import models
from turnfold.errors import UnknownTurn
from turnfold.formats import Message
from turnfold.policy.definition import Policy
from turnfold.storage import views
from turnfold.storage.queries import ID, IDS, Record, as_record, rows, scalars
from turnfold.storage.statement import Program, Rows
from turnfold.text.tokens import Counter

_MOST_BYTES = 32 * 2**20  # of the newest turns that a read loads
_OPENING_TURNS = 5  # the first user turn is looked for among these
_OPENING_BYTES = 2**16

c, s, t, p = models.conversations.c, models.summaries.c, models.turns.c, models.policies.c
_AT = bindparam("at", type_=sa.Integer)
_FIRST = bindparam("first", type_=sa.Integer)
_OWN_TURNS = t.conversation_id == ID


def _newest_summary(*conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[Any]:
    """It has read no later turn, and is not from a rebuild that is still going on."""
    generation = select(c.generation).where(c.id == ID).correlate(None).scalar_subquery()
    query = select(models.summaries).where(
        s.conversation_id == ID, s.reach <= _AT, s.generation <= generation
    )
    return as_record(query.where(*conditions).order_by(s.number.desc()).limit(1))


_SAID_AT = select(t.created_at).where(_OWN_TURNS, t.seq == _AT).scalar_subquery()
_KEEP = func.coalesce(p.definition.op("->>")(sa.literal_column("'keep'")).cast(sa.Integer), Policy().keep)
_FOLLOWED = p.name == func.turnfold.policy_key(c.id, c.policy)
_KEPT = select(_KEEP).where(c.id == ID, _FOLLOWED).correlate(None).scalar_subquery()
# `remember` and `forget` add to the count of redactions too, so it only spares this look at the turns.
_HAS_REDACTED = sa.case(
    (c.redactions > 0, select(t.seq).where(_OWN_TURNS, t.redacted).exists()), else_=sa.false()
)
_HEAD = (
    select(
        *c["last_seq", "edits", "corrections"],
        func.coalesce(c.redactions, 0).label("redactions"),
        _HAS_REDACTED.label("has_redacted"),
        func.turnfold.policy_text(models.policies.table_valued()).label("policy"),
        *p["read_turns", "threshold"],
        select(func.coalesce(func.max(t.seq), 0))
        .where(_OWN_TURNS, t.seq <= _AT, t.role == "user")
        .scalar_subquery()
        .label("last_user_seq"),
        # After a rewind, a summary may have seen a turn of that number which is gone.
        _newest_summary((s.seen_seq < _AT) | (s.created_at < _SAID_AT)).label("existed"),
        _newest_summary(s.start_after <= _AT - _KEPT).label("made_later"),
    )
    .join_from(models.conversations, models.policies, _FOLLOWED)
    .where(c.id == ID)
)
_HELD = t.seq == sa.any_(bindparam("held", type_=sa.ARRAY(sa.Integer)))
_WEIGHED = (
    select(t.seq, func.sum(func.turnfold.bytes_of(t.message)).over(order_by=t.seq.desc()).label("bytes"))
    .where(_OWN_TURNS, t.seq.between(_FIRST, _AT))
    .subquery()
)
_WANTED = sa.union(
    select(_WEIGHED.c.seq).where(_WEIGHED.c.bytes <= _MOST_BYTES),
    select(func.unnest(bindparam("protected", type_=sa.ARRAY(sa.Integer)))),
    select(t.seq).where(_OWN_TURNS, t.pinned, t.seq > bindparam("start_after"), t.seq <= _AT).correlate(None),
)
# As the SQL function `read_view` gives them.
_TURNS = (
    select(
        t.seq,
        sa.case((t.counted, t.tokens)).label("tokens"),
        (t.pinned | _HELD).label("pinned"),
        func.date_part("epoch", t.created_at).label("epoch"),
        t.message.cast(sa.Text).label("message"),
        t.utc_offset,
        t.request.cast(sa.Text).label("request"),
    )
    .where(_OWN_TURNS, t.seq.in_(_WANTED))
    .order_by(t.seq)
)
_EDITS = select(c.edits).where(c.id == ID)
_FOLDS = (
    select(*s["number", "first_seq", "last_seq", "step", "model", "tokens", "seconds", "created_at"])
    .add_columns(s.text, s.facts_text, s.seen_seq, (s.number == c.summary).label("is_current"))
    .where(c.id == ID, s.conversation_id == ID, s.generation == c.generation, s.last_seq.between(_FIRST, _AT))
    .order_by(s.number.desc())
    .limit(bindparam("limit"))
)
_REDACTED = select(t.seq).where(_OWN_TURNS, t.redacted, t.seq.between(_FIRST, _AT)).order_by(t.seq)
_OPENINGS = (
    select(t.conversation_id, t.message.cast(sa.Text).label("message"))
    .where(t.conversation_id == sa.any_(IDS), t.seq <= _OPENING_TURNS, t.role == "user")
    .where(func.turnfold.bytes_of(t.message) <= _OPENING_BYTES)
    .order_by(t.seq.desc())
)
_FAMILY = select(c.family).where(c.id == ID).correlate(None).scalar_subquery()
_BRANCHES = (
    select(*c["id", "last_seq", "updated_at"])
    .where(c.family == _FAMILY, c.id != ID)
    .order_by(c.updated_at.desc())
    .limit(bindparam("limit"))
)


class Past(NamedTuple):
    read: views.Read
    has_redacted: bool = False
    summary_is_later: bool = False  # a redaction has erased the one of that time


def read_at(conversation_id: str, at: int, count: Counter) -> Program[Past | None]:
    """As a read just after turn `at` was stored, under today's policy."""
    while True:
        found = yield from rows(_HEAD, patient=True, conversation=conversation_id, at=at)
        if not found:
            return None
        [head] = found
        if at > head.last_seq:
            raise UnknownTurn(
                f"the conversation ends at turn {head.last_seq:,}; choose that or an earlier one."
            )
        summary, is_later = _summary_at(head, at)
        turns: Rows = yield from rows(
            _TURNS,
            patient=True,
            conversation=conversation_id,
            at=at,
            first=max(summary["start_after"], at - head.read_turns) + 1,
            start_after=summary["start_after"],
            held=summary["held"],
            protected=[*summary["held"], summary["anchor"] or 0, head.last_user_seq, at],
        )
        # An edit between the two statements could pair a summary with turns that it was not made from.
        if (yield from scalars(_EDITS, conversation=conversation_id)) == [head.edits]:
            read = views.to_read([_first_row(head, summary, at), *turns], count)
            return Past(read, head.has_redacted, is_later)


def folds_between(conversation_id: str, first: int, last: int, limit: int) -> Program[list[Any]]:
    """The newest of those whose range ends among these turns, oldest first."""
    return (yield from rows(_FOLDS, conversation=conversation_id, first=first, at=last, limit=limit))[::-1]


def redacted_between(conversation_id: str, first: int, last: int) -> Program[list[int]]:
    return scalars(_REDACTED, patient=True, conversation=conversation_id, first=first, at=last)


def openings(conversation_ids: list[str]) -> Program[dict[str, Message]]:
    """The first user turn of each, unless it is large."""
    return {id: json.loads(message) for id, message in (yield from rows(_OPENINGS, ids=conversation_ids))}


def branches(conversation_id: str, limit: int) -> Program[list[Any]]:
    """The others of its family of forks, last written first."""
    return rows(_BRANCHES, conversation=conversation_id, limit=limit)


def _summary_at(head: Any, at: int) -> tuple[Record, bool]:
    """After a redaction, one that was made again may have to stand in. Says whether it does."""
    existed = head.existed or {"number": 0, "start_after": 0, "held": [], "anchor": None}
    later = head.made_later
    if not (head.has_redacted and later and later["start_after"] > existed["start_after"]):
        return existed, False
    was_on_its_way = later["seen_seq"] <= at + 1 and at - existed["start_after"] <= head.threshold + 2
    return (existed, False) if was_on_its_way else (later, True)


def _first_row(head: Any, summary: Record, at: int) -> tuple[Any, ...]:
    corrections = [item for item in head.corrections or () if item["kind"] != "added" or item["seq"] < at]
    fields = {
        **summary,
        **{name: getattr(head, name) for name in ("last_user_seq", "redactions", "policy")},
        "last_seq": at,
        "changed_through": summary.get("seen_seq", -1) + 1,
        "corrections": corrections,
        "due": False,
        "held_back": False,
    }
    return json.dumps(fields), None, json.dumps(summary.get("facts", []))
