"""Rebuilds and retries. They only mark conversations as due: the sweep admits them a few at a time."""

from collections.abc import Callable, Iterable, Sequence

from sqlalchemy import CTE, any_, func, select

from turnfold.models import conversations, facts, turns
from turnfold.storage.batches import BATCH_CONVERSATIONS, of_tenant
from turnfold.storage.invariants import CONVERSATION_TABLES
from turnfold.storage.queries import ID, IDS, AnySelect, Expression, one, rows, scalars, total
from turnfold.storage.statement import Program
from turnfold.storage.status import SCHEDULED
from turnfold.storage.verify import Verified
from turnfold.tenants import Tenant

c = conversations.c
_NAMED = select(c.id).where(c.id == any_(IDS))


def missing(ids: Sequence[str]) -> Program[list[str]]:
    found = set((yield from scalars(_NAMED, ids=list(ids))))
    return [id for id in ids if id not in found]


def summarized(tenant: Tenant | None = None) -> Program[list[str]]:
    """The most recently used come first: a conversation's own folds wait until its rebuild is done."""
    query = select(c.id).where(c.summary.is_not(None), of_tenant(c.id, tenant))
    return scalars(query.order_by(c.updated_at.desc()), patient=True)


def failing(tenant: Tenant | None = None) -> Program[list[str]]:
    query = select(c.id).where(SCHEDULED, c.failed_at.is_not(None), of_tenant(c.id, tenant))
    return scalars(query.order_by(c.due_at), patient=True)


def rebuild(ids: Sequence[str]) -> Program[set[str]]:
    """Returns those that had a summary."""
    return _change(ids, lambda locked: func.turnfold.rebuild(locked.c.id))


def reindex(ids: Sequence[str]) -> Program[set[str]]:
    return _change(ids, lambda locked: func.turnfold.reindex(locked.c.id))


def recount(conversation_id: str) -> Program[object]:
    return scalars(select(func.turnfold.recount(ID)), conversation=conversation_id, patient=True)


def erase_remains(checked: Iterable[Verified]) -> Program[None]:
    """Deletes what is left of deleted conversations and redacted turns. Turns stay: nothing derives them."""
    faults = [fault for found in checked for fault in found.faults]
    if ids := list({fault.conversation for fault in faults if fault.check == "orphans"}):
        for table in (each for each in CONVERSATION_TABLES if each is not turns):
            id = table.c.conversation_id
            yield from rows(table.delete().where(id == any_(IDS), id.not_in(_NAMED)), patient=True, ids=ids)
    if ids := list({fault.conversation for fault in faults if fault.check == "facts"}):
        f, t = facts.c, turns.c
        of_redacted = (t.conversation_id == f.conversation_id, t.seq == f.seq, t.redacted)
        deletion = facts.delete().where(f.conversation_id == any_(IDS), *of_redacted)
        yield from rows(deletion, patient=True, ids=ids)


def retry(ids: Sequence[str]) -> Program[set[str]]:
    """Returns those that were parked or backing off."""

    def retried(locked: CTE) -> Expression:
        update = conversations.update().where(c.id.in_(select(locked)), c.failed_at.is_not(None))
        soonest = func.coalesce(c.lease_until, func.clock_timestamp())
        update = update.values(retry_at=None, strikes=0, parked=False, sweep_at=soonest)
        return locked.c.id.in_(select(update.returning(c.id).cte()))

    return _change(ids, retried)


def _change(ids: Sequence[str], change: Callable[[CTE], Expression]) -> Program[set[str]]:
    def query(skip_locked: bool) -> AnySelect:
        in_order = _NAMED.order_by(func.array_position(IDS, c.id))
        locked = in_order.with_for_update(skip_locked=skip_locked).cte()
        return select(locked.c.id, change(locked).label("changed"))

    skipping, waiting = query(True), query(False)
    changed: set[str] = set()
    for start in range(0, len(ids), BATCH_CONVERSATIONS):
        batch = list(ids[start : start + BATCH_CONVERSATIONS])
        done = yield from rows(skipping, ids=batch)
        seen = {row.id for row in done}
        # A busy row is waited for alone, so that appends to the others never queue behind that wait.
        for id in batch:
            if id not in seen:
                done += yield from rows(waiting, ids=[id])
        changed.update(row.id for row in done if row.changed)
    return changed


def folded_so_far(ids: list[str]) -> Program[tuple[int, int, int]]:
    """The conversations that have a summary, and the turns and tokens that their folds have taken."""
    query = select(
        func.count().label("conversations"),
        total(c.settled_seq).label("turns"),
        total(c.settled_tokens).label("tokens"),
    ).where(c.summary.is_not(None), c.id == any_(IDS))
    folded = yield from one(query, patient=True, ids=ids)
    return folded.conversations, folded.turns, folded.tokens
