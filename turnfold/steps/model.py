"""What steps and selectors know of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from turnfold.formats import Message


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def window(self) -> int:
        """The o200k tokens that prompt and reply may take together."""

    def complete(
        self, messages: Sequence[Message], *, max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Reply:
        """Makes exactly one request. Raises ModelError unless the reply is whole and not empty."""
