"""Semaphores: one that serves threads in the order they came, and ones that last only while in use."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

S = TypeVar("S")


class Slots:
    """With the standard one, a thread that releases takes the slot again at once, and others starve."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._waiting: deque[threading.Lock] = deque()

    def acquire(self, seconds: float) -> bool:
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            turn = threading.Lock()
            turn.acquire()
            self._waiting.append(turn)
        granted = False
        try:
            granted = turn.acquire(timeout=seconds)
            return granted
        finally:
            if not granted:
                self._give_up(turn)

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().release()
            else:
                self._free += 1

    def _give_up(self, turn: threading.Lock) -> None:
        with self._lock:
            if turn in self._waiting:
                self._waiting.remove(turn)
                return
        self.release()  # the slot came just too late


class InUse(Generic[S]):
    """A semaphore for each key, such as a conversation or an event loop. The last to leave drops both."""

    def __init__(self, make: Callable[[], S]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._used: dict[Hashable, tuple[S, int]] = {}

    def join(self, key: Hashable) -> S:
        with self._lock:
            semaphore, users = self._used.get(key) or (self._make(), 0)
            self._used[key] = semaphore, users + 1
            return semaphore

    def leave(self, key: Hashable) -> None:
        with self._lock:
            semaphore, users = self._used.pop(key)
            if users > 1:
                self._used[key] = semaphore, users - 1
