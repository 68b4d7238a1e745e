"""A semaphore that serves threads in the order they came."""

import threading
from collections import deque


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
