"""Forks, their copies of a turn, and histories that a client sends again."""

from turnfold.messages.checks import check_number
from turnfold.operations.core import Operations
from turnfold.operations.syncing import sync
from turnfold.storage import branches
from turnfold.storage.statement import Program
from turnfold.tenants import name_in

__all__ = ["copies", "fork", "redact_everywhere", "sync"]


def fork(operations: Operations, id: str, new_id: str, at_seq: int | None) -> Program[int]:
    key, new_key = operations.key(id), operations.key(new_id, "new conversation id")
    at_seq = None if at_seq is None else check_number(at_seq, "at_seq")
    last_seq, due = yield from branches.fork(key, new_key, at_seq)
    operations.drop_cached(new_key)
    if due:
        operations.publisher.wake(new_key)
    return last_seq


def copies(operations: Operations, id: str, seq: int) -> Program[list[str]]:
    key = operations.key(id)
    holders = yield from branches.holders(key, check_number(seq, "seq", 1))
    return [name_in(holder) for holder in holders if holder != key]


def redact_everywhere(operations: Operations, id: str, seq: int) -> Program[None]:
    for holder, due in (yield from branches.redact_copies(operations.key(id), check_number(seq, "seq", 1))):
        operations.drop_cached(holder)
        if due:
            operations.publisher.wake(holder)
