"""What a tenant's folds have cost."""

from dataclasses import dataclass
from datetime import date

from turnfold.operations.core import Operations
from turnfold.storage.statement import Program


@dataclass(frozen=True, slots=True)
class Usage:
    day: date
    model: str
    calls: int
    prompt_tokens: int
    completion_tokens: int


def usage(operations: Operations, since: date | None) -> Program[list[Usage]]:
    raise NotImplementedError
