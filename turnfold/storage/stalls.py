"""The record of which conversation stalled a worker."""

from turnfold.storage.folds import Lease
from turnfold.storage.statement import Program, Statement

# Every other fold of the worker waits meanwhile, so a row that an open transaction holds goes unmarked.
_MARK = """
UPDATE turnfold.conversations SET alone = true
WHERE id = (SELECT id FROM turnfold.conversations WHERE id = %s AND lease = %s FOR NO KEY UPDATE SKIP LOCKED)
RETURNING id
"""
_UNMARK = "UPDATE turnfold.conversations SET alone = false WHERE id = %s AND lease = %s"
_BLAME = "UPDATE turnfold.conversations SET stalls = least(coalesce(stalls, 0) + 1, 2) WHERE id = %s"
_ALLOW_ONE = "UPDATE turnfold.conversations SET stalls = 1 WHERE id = %s AND lease = %s"


def mark_alone(lease: Lease) -> Program[bool]:
    """If the lease lapses under this mark, `claim` blames the conversation. Returns whether it was set."""
    return bool((yield Statement(_MARK, (lease.conversation_id, lease.token))))


def unmark(lease: Lease) -> Program[None]:
    yield Statement(_UNMARK, (lease.conversation_id, lease.token))


def blame(conversation_id: str) -> Program[None]:
    yield Statement(_BLAME, (conversation_id,))


def allow_one_more(lease: Lease) -> Program[None]:
    """For a conversation that is being parked: its next try runs, and one more stall parks it again."""
    yield Statement(_ALLOW_ONE, (lease.conversation_id, lease.token))
