"""Conversations as a sidebar shows them, and what no model sees of them."""

from dataclasses import dataclass
from datetime import datetime

from turnfold.messages.turn import Metadata
from turnfold.operations.core import Operations
from turnfold.storage.statement import Program


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    user: str | None
    title: str | None
    metadata: Metadata
    created_at: datetime
    updated_at: datetime
    last_seq: int
    cursor: str


def conversation(operations: Operations, id: str) -> Program[Conversation | None]:
    raise NotImplementedError


def conversations(
    operations: Operations, user: object, limit: int, before: object
) -> Program[list[Conversation]]:
    raise NotImplementedError


def update(operations: Operations, id: str, title: object, metadata: object, merge: bool) -> Program[None]:
    raise NotImplementedError


def update_turn(operations: Operations, id: str, seq: int, metadata: object, merge: bool) -> Program[None]:
    raise NotImplementedError
