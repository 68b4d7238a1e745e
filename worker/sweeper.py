"""Finds the work that no message announced: lost messages, lapsed leases, retries and appends through SQL.

It is also what notices that a conversation has gone quiet.

It keeps the queue at about two rounds of work. A backlog waits in Postgres instead, so a live
conversation's message stands behind little of it, and slow workers cause no pile of duplicates.
"""

import contextlib
import random
import time

from turnfold.settings import Settings
from turnfold.storage import coordination, listing, outdated, quiet
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.database import Database
from turnfold.text.storable import storable

_HURRIED_SECONDS = 0.05
_WITHOUT_CALLS = 4  # a few still go through, since their policy may need no model
_CROWDED = 4  # times the queue's usual length


class Sweeper:
    def __init__(self, database: Database, broker: Broker, settings: Settings, analyzer: str) -> None:
        self._database, self._broker, self._settings, self._analyzer = database, broker, settings, analyzer
        self._most = 2 * settings.concurrency
        self._uncrowded_at = time.monotonic()
        self._checked_through: str | None = ""  # an id, in the search for outdated indexes
        self._quiet_look_at = 0.0
        self._tasks = 0  # taken since the last top-up; a lost count does no harm

    def sweep(self) -> float:
        """Tops the queue up, and returns the seconds until the next sweep."""
        settings = self._settings
        hurried = min(_HURRIED_SECONDS, settings.sweep_seconds)
        length = self._length()
        # Clients can keep the queue full for ever, so the sweep also earns a place for every two tasks.
        room = max(self._most - length, min(self._tasks // 2, self._most))
        if room < max(1, self._most // 8) or length > _CROWDED * self._most:
            return hurried
        self._tasks, calls = 0, room
        more_quiet = self._mark_quiet()
        waiting = [id for id in self._broker.waiting(_CROWDED * self._most) if id and storable(id) == id]
        if self._database.run(coordination.is_paused()):
            calls = 0
        elif settings.calls_per_minute is not None:
            calls = (
                settings.calls_per_minute
                - self._database.run(coordination.calls_this_minute())
                - len(waiting)
            )
        limit = min(room, max(calls, _WITHOUT_CALLS))
        live = (limit + random.getrandbits(1)) // 2  # half, also when there is room for only one
        found = self._database.run(coordination.sweep(limit, live, waiting, 2 * settings.sweep_seconds))
        self._broker.publish(found)
        if not found and (more_quiet or self._mark_outdated(room)):
            return hurried
        return hurried if len(found) == room and calls >= room else settings.sweep_seconds

    def _mark_quiet(self) -> bool:
        """Returns whether more are waiting. If none are, hurried sweeps need not look again."""
        if time.monotonic() < self._quiet_look_at:
            return False
        more = self._database.run(quiet.mark_due())
        more |= self._database.run(listing.list_idle())
        self._quiet_look_at = 0 if more else time.monotonic() + self._settings.sweep_seconds
        return more

    def _mark_outdated(self, most: int) -> bool:
        """Goes through all conversations once, when the pool has time and one analyzer. False once done."""
        if not self._database.run(outdated.all_workers_use(self._analyzer)):
            self._checked_through = ""
            return False
        if self._checked_through is not None:
            self._checked_through = self._database.run(
                outdated.mark_indexes(self._analyzer, self._checked_through, most)
            )
        return self._checked_through is not None

    def note_task(self) -> None:
        self._tasks += 1

    def requeue(self, conversation_id: str) -> None:
        """Sends a backlog's next piece to the back of the queue, unless that would crowd out the sweep."""
        with contextlib.suppress(BrokerUnavailable):
            if self._broker.length() < self._settings.concurrency:
                self._broker.publish([conversation_id])

    def _length(self) -> int:
        """Drops the oldest messages of a queue that stays crowded. Their conversations are still due."""
        length, now = self._broker.length(), time.monotonic()
        if length <= _CROWDED * self._most:
            self._uncrowded_at = now
        elif now - self._uncrowded_at > self._settings.sweep_seconds:
            self._broker.trim(self._most)
            return self._most
        return length
