"""Which folds may compute now.

A fold that holds the interpreter stops every thread, so its worker cannot say which one it was, and all
its leases lapse alike. On their next try those folds compute one at a time, with no other beside them, and
say so in Postgres beforehand. A lease that lapses then names the cause. Model calls overlap as usual.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

from turnfold.errors import StorageUnavailable


class Floor:
    """Held by any number of folds, or by one alone. One that waits to be alone goes before newcomers."""

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._left = threading.Condition()
        self._sharing = 0

    def enter(self, alone: bool) -> None:
        self._door.acquire()
        with self._left:
            if alone:
                self._left.wait_for(lambda: self._sharing == 0)
                return
            self._sharing += 1
        self._door.release()

    def leave(self, alone: bool) -> None:
        if alone:
            self._door.release()
            return
        with self._left:
            self._sharing -= 1
            self._left.notify()


class Place:
    """One fold's place on the floor. With `mark`, which records that in Postgres, it computes alone."""

    def __init__(self, floor: Floor, mark: Callable[[bool], None] | None) -> None:
        self._floor, self._mark = floor, mark
        self._lock = threading.Lock()  # a step may call the model from several threads, or outlive its fold
        self._calls = 0
        self._entered = self._ended = False

    def __enter__(self) -> "Place":
        self._enter()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._ended = True
            self._leave()

    @contextlib.contextmanager
    def given_up(self) -> Iterator[None]:
        with self._lock:
            if self._mark and self._entered:
                self._mark(False)
            self._leave()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not (self._calls or self._ended):
                    self._enter()

    def _enter(self) -> None:
        self._floor.enter(alone=self._mark is not None)
        self._entered = True
        try:
            if self._mark:
                # Without the mark nobody is blamed, which is better than losing a paid reply.
                with contextlib.suppress(StorageUnavailable):
                    self._mark(True)
        except BaseException:
            self._leave()
            raise

    def _leave(self) -> None:
        if self._entered:
            self._entered = False
            self._floor.leave(alone=self._mark is not None)
