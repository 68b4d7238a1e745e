"""Limits how often something may happen."""

from collections import OrderedDict
from collections.abc import Hashable

_MAX_TRACKED = 50_000


class Rate:
    """A token bucket for each name: it holds a minute's worth, and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self._interval = 60 / per_minute
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def wait(self, name: Hashable, now: float) -> float:
        """Seconds until `name` may go again; 0 if it may now."""
        return max(round(self._full_at.get(name, now) - now + self._interval - 60, 6), 0)

    def spend(self, name: Hashable, now: float) -> None:
        self._full_at[name] = max(self._full_at.pop(name, now), now) + self._interval
        if len(self._full_at) > _MAX_TRACKED:
            self._full_at.popitem(last=False)
