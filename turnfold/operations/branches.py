"""Forks, their copies of a turn, and histories that a client sends again."""

from turnfold.operations.core import Operations
from turnfold.storage.statement import Program


def fork(operations: Operations, id: str, new_id: str, at_seq: int | None) -> Program[int]:
    raise NotImplementedError


def sync(
    operations: Operations,
    id: str,
    messages: object,
    user: object,
    policy: object,
    keep_replaced_as: str | None,
) -> Program[int]:
    raise NotImplementedError


def copies(operations: Operations, id: str, seq: int) -> Program[list[str]]:
    raise NotImplementedError


def redact_everywhere(operations: Operations, id: str, seq: int) -> Program[None]:
    raise NotImplementedError
