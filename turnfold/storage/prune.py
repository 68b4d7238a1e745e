"""Deletes what no reader needs, a bounded number of rows at a time."""

from datetime import datetime, timedelta
from functools import cache
from typing import Any

from sqlalchemy import DateTime, Table, bindparam, func, select, true

from turnfold.models import conversations, facts, summaries
from turnfold.storage.batches import Batch, within
from turnfold.storage.queries import AnySelect, Expression, count_of, one, scalar, total
from turnfold.storage.statement import Program

BATCH_ROWS = 2000

c, s, f = conversations.c, summaries.c, facts.c


def _past(generation: Expression) -> Expression:
    return generation.not_in([c.generation, func.coalesce(c.draft_generation, c.generation)])


_IDLE_BEFORE = bindparam("idle_before", type_=DateTime(timezone=True))
_IDLE = select(c.id, c.last_seq).where(within(c.id), c.updated_at < _IDLE_BEFORE)
_KEPT = select(c.id.label("conversation_id"), c.edits).where(
    within(c.id), _IDLE_BEFORE.is_(None) | (c.updated_at >= _IDLE_BEFORE)
)
_AGE = func.row_number().over(partition_by=s.generation, order_by=s.number.desc())
_CHAINS = select(s.number, s.generation, _AGE.label("age")).where(s.conversation_id == c.id).lateral()
_SUMMARIES = (
    _KEPT.add_columns(_CHAINS.c.number)
    .join(_CHAINS, true())
    .where((_CHAINS.c.age > bindparam("keep")) | _past(_CHAINS.c.generation))
    .order_by(c.id, _CHAINS.c.number)  # oldest first, so that what is left of a chain is always unbroken
)
_FACTS = _KEPT.add_columns(f.generation, f.seq, f.digest).where(
    f.conversation_id == c.id, _past(f.generation), (c.generation > 0) | (c.draft_generation > 1)
)


def cutoff(days: int) -> Program[datetime]:
    return scalar(select(func.now() - timedelta(days=days)))


def idle_conversations(batch: Batch, idle_before: datetime, *, dry_run: bool) -> Program[tuple[int, int]]:
    """Returns the numbers of conversations and turns. One that is being written to is not idle."""
    idle = (_IDLE if dry_run else _IDLE.with_for_update(skip_locked=True)).cte()
    query = select(func.count().label("conversations"), total(idle.c.last_seq).label("turns"))
    if not dry_run:
        query = query.where(func.turnfold.delete_conversation(idle.c.id, _IDLE_BEFORE))
    gone = yield from one(query, patient=True, idle_before=idle_before, **batch._asdict())
    return gone.conversations, gone.turns


def superseded(
    batch: Batch, keep: int, idle_before: datetime | None, *, dry_run: bool
) -> Program[tuple[int, int]]:
    """Returns the numbers of summaries and facts. The `keep` newest of each chain in use stay."""
    params = {**batch._asdict(), "keep": max(keep, 1), "idle_before": idle_before, "rows": BATCH_ROWS}
    return (
        (yield from _delete(summaries, _SUMMARIES, params, dry_run)),
        (yield from _delete(facts, _FACTS, params, dry_run)),
    )


def _delete(table: Table, unneeded: AnySelect, params: dict[str, Any], dry_run: bool) -> Program[int]:
    if dry_run:
        return int((yield from scalar(select(count_of(unneeded.subquery())), patient=True, **params)))
    deleted = 0
    while True:
        counts = yield from one(_deletion(table, unneeded), patient=True, **params)
        deleted += int(counts.deleted)
        # What is busy now is left for the next run.
        if counts.chosen < BATCH_ROWS or not counts.deleted:
            return deleted


@cache
def _deletion(table: Table, unneeded: AnySelect) -> AnySelect:
    """`unneeded` gives the table's key, and the conversation's `edits`."""
    chosen = unneeded.limit(bindparam("rows")).cte("chosen")
    # A rewind moves a conversation back to an older summary. The lock keeps one out until this commits, and
    # `edits`, which is read again once the row is locked, shows whether one came since the rows were chosen.
    owners = select(c.id, c.edits).where(c.id.in_(select(chosen.c.conversation_id)))
    locked = owners.with_for_update(read=True, skip_locked=True).cte("locked")
    deletion = table.delete().where(
        *(column == chosen.c[column.name] for column in table.primary_key),
        locked.c.id == chosen.c.conversation_id,
        locked.c.edits == chosen.c.edits,
    )
    deleted = deletion.returning(table.c.conversation_id).cte("deleted")
    return select(count_of(chosen).label("chosen"), count_of(deleted).label("deleted"))
