"""When folds run: asking for one, and seeing whether one is due."""

from typing import NamedTuple

from turnfold.storage.statement import Program, Statement

_REQUEST = """
UPDATE turnfold.conversations SET
    requested_seq = last_seq, only_indexing = NULL, due_at = coalesce(due_at, clock_timestamp()),
    sweep_at = coalesce(lease_until, clock_timestamp()),
    retry_at = NULL, strikes = CASE WHEN parked THEN 0 ELSE strikes END, parked = false
WHERE id = (SELECT turnfold.lock_briefly(%s, for_edit => false)) RETURNING id
"""
# A policy may name any endpoint, so a tenant is told only how its own is.
_STATE = """
SELECT c.due_at IS NOT NULL AND c.only_indexing IS NULL, c.parked,
    coalesce(c.error, p.error, CASE WHEN l.slots = 0 THEN 'the operator has given this tenant 0 slots.' END),
    EXISTS (SELECT FROM turnfold.workers WHERE alive_until > now())
FROM turnfold.conversations c
LEFT JOIN turnfold.tenant_limits l ON l.tenant = turnfold.tenant_of(c.id)
LEFT JOIN turnfold.endpoints p
    ON p.name = turnfold.endpoint_of(c.id, c.policy) AND p.name = coalesce(l.endpoint, 'default')
WHERE c.id = %s
"""
_COMMITTED = """
SELECT pg_xact_status(w.transaction::xid8),
    EXISTS (SELECT FROM turnfold.conversations WHERE id = w.id AND due_at IS NOT NULL),
    pg_visible_in_snapshot(w.transaction::xid8, pg_current_snapshot())
FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY w (id, transaction, n) ORDER BY n
"""


class FoldState(NamedTuple):
    due: bool = False
    parked: bool = False
    error: str | None = None
    has_workers: bool = False


def request_fold(conversation_id: str) -> Program[bool]:
    """Also retries a conversation that is backing off or parked."""
    return bool((yield Statement(_REQUEST, (conversation_id,))))


def fold_state(conversation_id: str) -> Program[FoldState]:
    rows = yield Statement(_STATE, (conversation_id,))
    return FoldState(*rows[0]) if rows else FoldState()


def due_after_commit(appends: list[tuple[str, str]]) -> Program[list[bool | None]]:
    """For each conversation and transaction: whether a fold is due now, or None while it is still open."""
    rows = yield Statement(_COMMITTED, [list(column) for column in zip(*appends, strict=True)])
    return [status == "committed" and due if ended else None for status, due, ended in rows]
