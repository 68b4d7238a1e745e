"""Keeps what a conversation gives to its user's other conversations. `others` reads it."""

from typing import NamedTuple

from turnfold.memory.carry import working_set
from turnfold.policy.known import known
from turnfold.steps.facts import Notes, facts_json, notes_json
from turnfold.storage import index
from turnfold.storage.folds import Lease
from turnfold.storage.statement import Program, Statement
from turnfold.storage.views import Read, read_view

# Until then a read looks at the new turns itself. Sooner would cost a task for nearly every turn.
IDLE_SECONDS = 300
_PAGE = 200  # their rows stay locked until the statement ends, and an append may be waiting for one

_BEHIND = "SELECT memory_at::text FROM turnfold.conversations WHERE id = %s AND memory_at IS NOT NULL"
_FALL_BEHIND = """
UPDATE turnfold.conversations SET memory_at = clock_timestamp()
WHERE id = %s AND lease = %s AND memory_at IS NULL
"""
_STORE = "SELECT turnfold.store_user_memory(%s, %s, %s::timestamptz, %s, %s, %s)"
# Workers of earlier releases name no endpoints, and do not index for a user. A second parts two wake-ups.
# `sweep_at` never moves past now, since the wake-up may be lost and only the sweep would make up for it.
_HURRY = """
WITH behind AS (
    SELECT id FROM turnfold.conversations
    WHERE id = %s AND num_nonnulls(memory_at, due_at) > 0
        AND EXISTS (SELECT FROM turnfold.workers WHERE alive_until > now() AND endpoints IS NOT NULL)
        AND NOT EXISTS (
            SELECT FROM turnfold.tenant_limits WHERE tenant = turnfold.tenant_of(id) AND slots = 0
        )
), marked AS (
    UPDATE turnfold.conversations
    SET due_at = coalesce(due_at, now()), sweep_at = now(), only_indexing = true
    WHERE id = (
        SELECT id FROM turnfold.conversations
        WHERE id = (TABLE behind) AND memory_at IS NOT NULL
            AND (due_at IS NULL OR (only_indexing AND sweep_at <= now() - interval '1 second'))
        FOR NO KEY UPDATE SKIP LOCKED
    ) RETURNING id
) SELECT EXISTS (TABLE behind), EXISTS (TABLE marked)
"""


class Stored(NamedTuple):
    facts: str
    notes: str


def stored_form(read: Read) -> Stored:
    """The user's own facts, and the withdrawals. No model is asked."""
    view, policy = read.view, read.policy
    facts, withdrawals = known(view.summary, view.turns, view.summary.corrections, policy)
    facts = working_set([fact for fact in facts if fact.role == "user"], policy.facts_tokens)
    return Stored(facts_json(facts), notes_json(Notes(withdrawals), facts))


def refresh(lease: Lease) -> Program[None]:
    id, token = lease.conversation_id, lease.token
    if not (rows := (yield Statement(_BEHIND, (id,)))):
        return
    if (read := (yield from read_view(id, newest=True))) is None:
        return
    yield from index.index_turns(id, token, read.view.last_seq)
    yield Statement("SELECT turnfold.share_index(%s, %s)", (id, token), patient=True)
    yield Statement(_STORE, (id, token, rows[0][0], read.view.last_seq, *stored_form(read)))


def fall_behind(lease: Lease) -> Program[None]:
    """A fold may change the facts, also when nothing was appended."""
    yield Statement(_FALL_BEHIND, (lease.conversation_id, lease.token))


def mark_due() -> Program[bool]:
    """The sweep's part: a page of those that are behind. Returns whether there may be more."""
    rows = yield Statement("SELECT turnfold.mark_user_memory(%s, %s)", (IDLE_SECONDS, _PAGE))
    return bool(rows[0][0] == _PAGE)


def hurry(conversation_id: str) -> Program[tuple[bool, bool]]:
    """Makes it due now. Returns whether it is behind while a worker could help, and whether to wake one."""
    [(is_behind, wake)] = yield Statement(_HURRY, (conversation_id,))
    return is_behind, wake
