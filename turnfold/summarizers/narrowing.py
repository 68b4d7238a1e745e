"""The model as one conversation sees it: a request that was too large or too slow shrinks only its pieces."""

import time
from collections.abc import Sequence
from typing import Any

from turnfold.errors import ModelError
from turnfold.formats import Message
from turnfold.steps.model import Model, Reply
from turnfold.summarizers.lessons import SMALLEST_WINDOW
from turnfold.text.tokens import count_text

_GROWTH = 1.125  # for each quick reply, so that a cause that has passed does not slow a whole backlog


class Narrowed:
    def __init__(self, model: Model, summary: str | None, deadline: float, limit: int | None = None) -> None:
        """`limit` is what this object held after the conversation's previous piece."""
        self._model, self._summary, self._deadline = model, summary or "", deadline
        self.limit = limit

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def window(self) -> int:
        if self.limit is None:
            return self._model.window
        # Every prompt holds the previous summary, and must still have room for turns.
        least = SMALLEST_WINDOW + count_text(self._summary) * 3 // 2
        return min(self._model.window, max(self.limit, least))

    def complete(
        self, messages: Sequence[Message], *, max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Reply:
        started = time.monotonic()
        try:
            reply = self._model.complete(messages, max_tokens=max_tokens, schema=schema)
        except ModelError as error:
            if error.smaller_window is not None:
                self.limit = min(error.smaller_window, self.window)
            raise
        if self.limit is not None and time.monotonic() - started < self._deadline / 2:
            wider = int(self.window * _GROWTH)
            self.limit = wider if wider < self._model.window else None
        return reply
