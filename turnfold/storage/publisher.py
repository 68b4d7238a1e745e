"""Wakes workers from a background thread. It may fail or drop a message: the sweep finds the work anyway."""

import atexit
import logging
import os
import queue
import threading
import time
from contextvars import ContextVar

from turnfold.errors import TurnfoldError
from turnfold.settings import Settings
from turnfold.storage import schedule
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.database import Database

log = logging.getLogger("turnfold")

_MOST_WAITING = 10_000
_FLUSH_SECONDS = 0.5
_BATCH_SECONDS = 0.005  # a burst goes out together, and so takes less of the interpreter from requests
_COMMIT_SECONDS = 30  # a longer transaction is left to the sweep

_Wake = tuple[str, str | None]
# Set while a program runs in its caller's transaction. A worker that was woken now would find nothing due.
held_wakes: ContextVar[list[tuple["Publisher", str]] | None] = ContextVar("held_wakes", default=None)


class Publisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running: dict[int, tuple[queue.SimpleQueue[_Wake | None], threading.Thread]] = {}
        self._failing = False
        # Made here, not in the thread: a fork in the middle of `import redis` would hang the child's import.
        self._broker = Broker(settings) if settings.redis_url else None

    def wake(self, conversation_id: str, transaction: str | None = None) -> None:
        """With a transaction's id, waits in the background until that has committed."""
        if self._broker is None:
            return
        if transaction is None and (held := held_wakes.get()) is not None:
            held.append((self, conversation_id))
            return
        # Keyed by process, since a forked child inherits the queue but not its thread.
        running = self._running.get(os.getpid()) or self._start()
        if running[0].qsize() < _MOST_WAITING:
            running[0].put((conversation_id, transaction))

    def close(self) -> None:
        if running := self._running.pop(os.getpid(), None):
            atexit.unregister(self.close)
            running[0].put(None)
            running[1].join(_FLUSH_SECONDS)

    def _start(self) -> tuple[queue.SimpleQueue[_Wake | None], threading.Thread]:
        inbox: queue.SimpleQueue[_Wake | None] = queue.SimpleQueue()
        mine = (
            inbox,
            threading.Thread(target=self._run, args=(inbox,), name="turnfold-publisher", daemon=True),
        )
        running = self._running.setdefault(os.getpid(), mine)
        if running is mine:
            mine[1].start()
            atexit.register(self.close)
        return running

    def _run(self, inbox: queue.SimpleQueue[_Wake | None]) -> None:
        assert self._broker is not None
        broker, database = self._broker, Database(self._settings, size=1)
        uncommitted: dict[tuple[str, str], float] = {}
        closing = False
        while not closing:
            age = time.monotonic() - max(uncommitted.values(), default=0)
            wakes = _drain(inbox, min(max(age, 0.005), 0.5) if uncommitted else None)
            closing = None in wakes
            ids = []
            for conversation_id, transaction in filter(None, wakes):
                if transaction is None:
                    ids.append(conversation_id)
                else:
                    uncommitted[conversation_id, transaction] = time.monotonic()
            self._publish(broker, ids + _committed(database, uncommitted))
            time.sleep(_BATCH_SECONDS)
        broker.close()
        database.close()

    def _publish(self, broker: Broker, ids: list[str]) -> None:
        try:
            broker.publish(dict.fromkeys(ids))
            self._failing = self._failing and not ids
        except BrokerUnavailable as error:
            if not self._failing:
                log.warning("Redis %s Folds wait for the sweep; nothing is lost.", error)
            self._failing = True


def _drain(inbox: queue.SimpleQueue[_Wake | None], timeout: float | None) -> list[_Wake | None]:
    wakes = []
    try:
        wakes.append(inbox.get(timeout=timeout))
        while True:
            wakes.append(inbox.get_nowait())
    except queue.Empty:
        return wakes


def _committed(database: Database, uncommitted: dict[tuple[str, str], float]) -> list[str]:
    """Removes the transactions that have ended, and returns the conversations that they made due."""
    appends = list(uncommitted)
    try:
        states = database.run(schedule.due_after_commit(appends)) if appends else []
    except TurnfoldError:
        uncommitted.clear()
        return []
    for append, due in zip(appends, states, strict=True):
        if due is not None or time.monotonic() - uncommitted[append] > _COMMIT_SECONDS:
            del uncommitted[append]
    return [append[0] for append, due in zip(appends, states, strict=True) if due]
