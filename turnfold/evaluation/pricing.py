"""What requests cost at a provider with a prompt cache."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_MILLION = 1_000_000


class Part(NamedTuple):
    """One message of a request. Equal messages have equal keys."""

    key: Hashable
    tokens: int


@dataclass(frozen=True)
class Usage:
    """Input tokens, by the price that they pay."""

    uncached: int = 0  # in a request too short for the cache
    written: int = 0
    cached: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.uncached + other.uncached, self.written + other.written, self.cached + other.cached)

    @property
    def tokens(self) -> int:
        return self.uncached + self.written + self.cached


@dataclass(frozen=True)
class Prices:
    """For a million tokens, in any one currency."""

    input: float
    cached: float
    cache_write: float
    summarizer_input: float
    summarizer_output: float

    @classmethod
    def with_defaults(
        cls,
        input: float | None = None,
        cached: float | None = None,
        cache_write: float | None = None,
        summarizer_input: float | None = None,
        summarizer_output: float | None = None,
    ) -> "Prices":
        """Those left out follow from the others, so that the input price alone changes no ratio."""
        input = 2.0 if input is None else input
        summarizer_input = input / 10 if summarizer_input is None else summarizer_input
        return cls(
            input,
            input / 10 if cached is None else cached,
            input if cache_write is None else cache_write,
            summarizer_input,
            summarizer_input * 5 if summarizer_output is None else summarizer_output,
        )

    def of_input(self, usage: Usage) -> float:
        fresh = usage.uncached * self.input + usage.written * self.cache_write
        return (fresh + usage.cached * self.cached) / _MILLION

    def of_summarizer(self, prompt_tokens: int, completion_tokens: int) -> float:
        return (prompt_tokens * self.summarizer_input + completion_tokens * self.summarizer_output) / _MILLION


@dataclass(frozen=True)
class CacheRule:
    seconds: float = 1800  # that a prefix lasts after it was last sent
    least_tokens: int = 1024  # of a prefix


@dataclass
class PromptCache:
    """One conversation's: every prefix that it has sent, and when it last did."""

    rule: CacheRule
    # A prefix has a number, found by that of the prefix before it and by its own last message.
    _numbers: dict[tuple[int, Hashable], int] = field(default_factory=dict)
    _sent_at: dict[int, float] = field(default_factory=dict)

    def send(self, request: Sequence[Part], now: float) -> Usage:
        """`now` is in seconds, and never goes back."""
        prefix = total = cached = 0
        for key, tokens in request:
            prefix = self._numbers.setdefault((prefix, key), len(self._numbers) + 1)
            total += tokens
            if prefix in self._sent_at and now - self._sent_at[prefix] < self.rule.seconds:
                cached = total
            self._sent_at[prefix] = now
        if total < self.rule.least_tokens:
            return Usage(uncached=total)
        cached = cached if cached >= self.rule.least_tokens else 0
        return Usage(written=total - cached, cached=cached)
