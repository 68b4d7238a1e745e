"""The record of which conversation stalled a worker."""

from turnfold.storage.folds import Lease
from turnfold.storage.statement import Program, Statement

_MARK = "UPDATE turnfold.conversations SET alone = %s WHERE id = %s AND lease = %s"
_BLAME = "UPDATE turnfold.conversations SET stalls = least(coalesce(stalls, 0) + 1, 2) WHERE id = %s"
_ALLOW_ONE = "UPDATE turnfold.conversations SET stalls = 1 WHERE id = %s AND lease = %s"


def mark_alone(lease: Lease, alone: bool) -> Program[None]:
    """If the lease lapses under this mark, `claim` blames the conversation."""
    yield Statement(_MARK, (alone, lease.conversation_id, lease.token))


def blame(conversation_id: str) -> Program[None]:
    yield Statement(_BLAME, (conversation_id,))


def allow_one_more(lease: Lease) -> Program[None]:
    """For a conversation that is being parked: its next try runs, and one more stall parks it again."""
    yield Statement(_ALLOW_ONE, (lease.conversation_id, lease.token))
