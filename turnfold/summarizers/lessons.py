"""What a process has learned about its endpoint. It holds for every conversation, and only for a while."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from turnfold.summarizers.dialect import CAPS, Dialect

SMALLEST_WINDOW = 1024
# A lesson may be wrong, and a server may be upgraded, so all are learned afresh this long after the first.
RELEARN_SECONDS = 3600.0

_THINKING_ROOM = 2048


@dataclass(frozen=True, slots=True)
class Profile:
    """How to call an endpoint: the settings, and the lessons on top of them."""

    dialect: Dialect
    window: int  # for prompt, thinking and reply together
    fixed_room: int | None = None
    learned_room: int = 0
    largest_cap: int | None = None
    effort_works: bool = False  # the endpoint has answered a request with the dialect's effort

    @property
    def room(self) -> int:
        """Tokens for thinking, on top of those for the answer."""
        if self.fixed_room is not None:
            return max(0, min(self.fixed_room, self.window - SMALLEST_WINDOW))
        least = _THINKING_ROOM if self.dialect.thinks else 0
        return min(max(self.learned_room, least), self.window // 2)

    def cap(self, max_tokens: int) -> int:
        cap = max_tokens + self.room
        return min(cap, self.largest_cap or cap)


class Lessons:
    """Safe to share between threads."""

    def __init__(self, given: Profile) -> None:
        self._given = self._profile = given
        self._lapses = 0.0
        self._lock = threading.Lock()

    @property
    def profile(self) -> Profile:
        return self._profile if time.monotonic() < self._lapses else self._given

    def give_up(self, *features: str) -> None:
        def without(old: Profile) -> Profile:
            dialect = replace(old.dialect, refused=old.dialect.refused.union(features))
            if dialect.refused >= set(CAPS):
                return old
            return replace(
                old, dialect=dialect, effort_works=old.effort_works and dialect.effort == old.dialect.effort
            )

        self._learn(without)

    def make_room(self, too_little: int) -> None:
        """Doubles the room that a request had, so that requests that fail together count once."""
        room = max(too_little * 2, _THINKING_ROOM)
        self._learn(
            lambda old: replace(
                old, dialect=replace(old.dialect, reasons=True), learned_room=max(old.learned_room, room)
            )
        )

    def limit_window(self, tokens: int) -> None:
        self._learn(lambda old: replace(old, window=min(old.window, max(tokens, SMALLEST_WINDOW))))

    def limit_cap(self, tokens: int) -> None:
        self._learn(lambda old: replace(old, largest_cap=min(old.largest_cap or tokens, tokens)))

    def confirm_effort(self, effort: str) -> None:
        self._learn(lambda old: replace(old, effort_works=True) if old.dialect.effort == effort else old)

    def describe(self) -> list[str]:
        """Each lesson, as the setting that would make it permanent where there is one."""
        now, given = self.profile, self._given
        lessons = []
        if now.window != given.window:
            lessons.append(f"TURNFOLD_MODEL_WINDOW={now.window}")
        if now.dialect.effort != given.dialect.effort or now.dialect.thinks != given.dialect.thinks:
            lessons.append(f"TURNFOLD_REASONING_EFFORT={now.dialect.effort or 'default'}")
        if now.room != given.room:
            lessons.append(f"TURNFOLD_REASONING_TOKENS={now.room}")
        if now.dialect.omitted != given.dialect.omitted:
            lessons.append(f"TURNFOLD_MODEL_OMIT={','.join(now.dialect.omitted)}")
        if now.largest_cap:
            lessons.append(f"replies of at most {now.largest_cap} tokens")
        return lessons

    def _learn(self, change: Callable[[Profile], Profile]) -> None:
        with self._lock:
            old = self.profile
            if (new := change(old)) != old:
                self._profile = new
                if old is self._given:
                    self._lapses = time.monotonic() + RELEARN_SECONDS
