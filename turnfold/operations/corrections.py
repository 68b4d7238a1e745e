"""Lists what is remembered, and lets people correct it."""

from dataclasses import dataclass

from turnfold.operations.core import Operations
from turnfold.storage.statement import Program


@dataclass(frozen=True, slots=True)
class KnownFact:
    id: str
    text: str
    conversation: str
    seq: int
    in_context: bool
    reason: str | None


def facts(operations: Operations, id: str | None, user: object) -> Program[list[KnownFact]]:
    raise NotImplementedError


def remember(operations: Operations, id: str, text: str) -> Program[KnownFact]:
    raise NotImplementedError


def forget(operations: Operations, fact_id: str) -> Program[None]:
    raise NotImplementedError
