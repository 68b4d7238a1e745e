"""Which folds may compute now.

A fold that holds the interpreter stops every thread, so its worker cannot say which one it was, and all
its leases lapse alike. On their next try those folds compute one at a time, with no other beside them, and
say so in Postgres beforehand. A lease that lapses then names the cause. Model calls overlap as usual.
"""

import contextlib
import threading
from collections.abc import Iterator

from turnfold.errors import StorageUnavailable
from turnfold.storage import stalls
from turnfold.storage.database import Database
from turnfold.storage.folds import Lease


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
    """One fold's place on the floor."""

    def __init__(self, floor: Floor, database: Database, lease: Lease) -> None:
        self._floor, self._database, self._lease = floor, database, lease
        # One that was parked for stalling has failed attempts, until a fold of it ends well.
        self._alone = lease.follows_lapse or (lease.stalls > 0 and lease.attempts > 0)
        self._lock = threading.Lock()  # a step may call the model from several threads, or outlive its fold
        self._calls = 0
        self._entered = self._marked = self._closed = False

    def take(self) -> None:
        self._floor.enter(self._alone)
        self._entered = True
        if self._alone:
            # Without the mark nobody is blamed, which is better than losing a paid reply.
            with contextlib.suppress(StorageUnavailable):
                self._marked = self._database.run(stalls.mark_alone(self._lease))

    @contextlib.contextmanager
    def given_up(self) -> Iterator[None]:
        with self._lock:
            self._leave()
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not (self._calls or self._closed):
                    self.take()

    def close(self) -> None:
        with self._lock, contextlib.suppress(StorageUnavailable):
            self._closed = True
            self._leave()

    def _leave(self) -> None:
        if not self._entered:
            return
        try:
            # First, since the next fold to enter may never let this thread run again.
            if self._marked:
                self._database.run(stalls.unmark(self._lease))
        finally:
            self._entered = self._marked = False
            self._floor.leave(self._alone)
