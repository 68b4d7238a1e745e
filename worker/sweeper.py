"""Finds the work that no message announced: lost messages, lapsed leases, retries and other languages' appends."""

from turnfold.settings import Settings
from turnfold.storage import pool
from turnfold.storage.broker import Broker
from turnfold.storage.database import Database

_HURRIED_SECONDS = 0.05
_WITHOUT_CALLS = 4  # a few still go through, since their policy may need no model


def sweep(database: Database, broker: Broker, settings: Settings) -> float:
    """Tops the queue up, and returns the seconds until the next sweep.

    The queue is never filled past two rounds of work, so a live conversation's message waits behind
    little of any backlog, and slow workers cause no pile of duplicates.
    """
    most = 2 * settings.concurrency
    if broker.length() >= most:
        return min(_HURRIED_SECONDS * 2, settings.sweep_seconds)
    waiting = broker.waiting(most)
    room = most - len(waiting)
    calls = room
    if database.run(pool.is_paused()):
        calls = 0
    elif settings.calls_per_minute is not None:
        calls = settings.calls_per_minute - database.run(pool.calls_this_minute()) - len(waiting)
    found = database.run(pool.sweep(min(room, max(calls, _WITHOUT_CALLS)), 2 * settings.sweep_seconds))
    broker.publish(id for id in found if id not in waiting)
    more = len(found) == room and calls >= room
    return min(_HURRIED_SECONDS, settings.sweep_seconds) if more else settings.sweep_seconds
