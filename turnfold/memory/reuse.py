"""Keeps what a budgeted read worked out about unfolded text for the next read of that conversation.

A result is found only by the very text that it came from. So no edit, whoever makes it, can bring back
erased words: the next read does not ask for them, and keeps only what it has asked for.
"""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

MOST_CHARACTERS = 2_000_000  # of judged text that a client keeps, at about 20 bytes for each
SECONDS = 300
_PER_RESULT = 32


@dataclass(slots=True)
class _Results:
    earlier: Mapping[Hashable, Any]
    used: dict[Hashable, Any] = field(default_factory=dict)
    characters: int = _PER_RESULT
    made_at: float = field(default_factory=time.monotonic)


_current: ContextVar[_Results | None] = ContextVar("results", default=None)


def reused(key: Hashable, characters: int, compute: Callable[[], T]) -> T:
    """`key` must hold all that decides the result, and `characters` is what both count toward the limit."""
    if (results := _current.get()) is None:
        return compute()
    if key not in results.used:
        results.used[key] = results.earlier[key] if key in results.earlier else compute()
        results.characters += characters + _PER_RESULT
    result: T = results.used[key]
    return result


@contextmanager
def reusing() -> Iterator[None]:
    """Within this, `reused` works each result out once, even where no client keeps results."""
    token = _current.set(_current.get() or _Results({}))
    try:
        yield
    finally:
        _current.reset(token)


class RecentResults:
    """One client's. It counts tokens in one way, so keys can leave the counter out."""

    def __init__(self) -> None:
        self._reset()

    @contextmanager
    def of(self, id: str) -> Iterator[None]:
        """Within this, `reused` draws on the conversation's last read."""
        last = self._results.get(id)
        token = _current.set(results := _Results(last.used if last else {}))
        try:
            yield
        finally:
            _current.reset(token)
            results.earlier = {}
            self._replace(id, results)

    def forget(self, id: str) -> None:
        if self._results:
            self._replace(id, None)

    def _replace(self, id: str, results: _Results | None) -> None:
        if self._pid != os.getpid():
            self._reset()  # an inherited lock may be held by a thread that is gone
        with self._lock:
            self._remove(id)
            if results and results.used and results.characters <= MOST_CHARACTERS:
                self._results[id] = results
                self._sizes[id] = results.characters
                self._characters += self._sizes[id]
            while self._results:
                oldest = next(iter(self._results))
                is_fresh = time.monotonic() - self._results[oldest].made_at < SECONDS
                if is_fresh and self._characters <= MOST_CHARACTERS:
                    break
                self._remove(oldest)

    def _remove(self, id: str) -> None:
        self._results.pop(id, None)
        self._characters -= self._sizes.pop(id, 0)

    def _reset(self) -> None:
        self._results: OrderedDict[str, _Results] = OrderedDict()
        self._sizes: dict[str, int] = {}  # as they were when stored: an overdue step may still add results
        self._characters = 0
        self._lock = threading.Lock()
        self._pid = os.getpid()
