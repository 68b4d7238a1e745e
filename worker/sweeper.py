"""Finds the work that no message announced: lost messages, lapsed leases, retries and appends through SQL.

It is also what notices that a conversation has gone quiet.

It keeps the queue at about two rounds of work. A backlog waits in Postgres instead, so a live
conversation's message stands behind little of it, and slow workers cause no pile of duplicates.
"""

import contextlib
import random
import time
from collections import Counter

from turnfold.settings import Settings
from turnfold.storage import lanes, listing, outdated, quiet, user_memory
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.database import Database
from turnfold.storage.lanes import Lane, Quotas
from turnfold.tenants import split_key
from turnfold.text.storable import storable
from turnfold.worker.sharing import share_out, waits_for_a_slot

_HURRIED_SECONDS = 0.05
_WITHOUT_CALLS = 4  # a few still go through, since their policy may need no model
_MOST_LANES = 500  # in one sweep
_CROWDED = 4  # times the queue's usual length


class Sweeper:
    def __init__(
        self, database: Database, broker: Broker, settings: Settings, analyzer: str, quotas: Quotas
    ) -> None:
        self._database, self._broker, self._settings, self._analyzer = database, broker, settings, analyzer
        self._quotas = quotas
        self._last_lane = ("", "")
        self._without_calls_at = 0.0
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
        self._tasks = 0
        more_quiet = self._mark_quiet()
        waiting = [id for id in self._broker.waiting(_CROWDED * self._most) if id and storable(id) == id]
        # Some idle tenants have all their work in the queue, or in a worker's hand.
        enough = room + len(waiting) + settings.concurrency
        ready = self._database.run(lanes.survey(self._last_lane, _MOST_LANES, enough, self._quotas))
        if ready:
            self._last_lane = ready[-1].tenant, ready[-1].policy
        random.shuffle(ready)
        found = self._fill(ready, room, waiting)
        is_full = len(found) == room
        if not is_full and time.monotonic() >= self._without_calls_at:
            self._without_calls_at = time.monotonic() + settings.sweep_seconds
            limited = [lane for lane in ready if lane.calls is not None]
            few = min(room - len(found), _WITHOUT_CALLS)
            found += self._fill(limited, few, waiting + found, without_calls=True)
        self._broker.publish(found)
        if not found and (more_quiet or self._mark_outdated(room)):
            return hurried
        if is_full or any(map(waits_for_a_slot, ready)):
            return hurried
        return settings.sweep_seconds / 4 if len(ready) == _MOST_LANES else settings.sweep_seconds

    def _fill(
        self, ready: list[Lane], room: int, waiting: list[str], *, without_calls: bool = False
    ) -> list[str]:
        """What a short lane leaves of its share goes to the others."""
        found: list[str] = []
        while True:
            queued = waiting + found
            tenants = (split_key(id)[0] for id in queued)
            if not (places := share_out(ready, room - len(found), tenants, without_calls=without_calls)):
                return found
            swept = self._database.run(lanes.sweep(places, queued, 2 * self._settings.sweep_seconds))
            found += (id for _, id in swept)
            filled = Counter(lane for lane, _ in swept)
            ready = [lane for lane in ready if filled[lane] == places.get(lane, 0)]

    def _mark_quiet(self) -> bool:
        """Returns whether more are waiting. If none are, hurried sweeps need not look again."""
        if time.monotonic() < self._quiet_look_at:
            return False
        more = self._database.run(quiet.mark_due())
        more |= self._database.run(listing.list_idle())
        more |= self._database.run(user_memory.mark_due())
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
        """Sends one that is still due to the back of the queue, unless that would crowd out the sweep."""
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
