"""Deadlines on statements, kept by the client.

`statement_timeout` cannot be set through a transaction pooler, and cannot fire in a frozen server.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg

_TICK = 0.2
_GRACE = 1.5  # for the server to act on a cancel request, before the socket is shut


class Watchdog:
    def __init__(self, cancel: Callable[[Any], None]) -> None:
        self._cancel = cancel
        self._lock = threading.Lock()
        self._deadlines: dict[Any, float] = {}
        self._late: set[Any] = set()
        self._watching = False

    def start(self, connection: Any, seconds: float) -> None:
        with self._lock:
            self._deadlines[connection] = time.monotonic() + seconds
            was_watching, self._watching = self._watching, True
        # Starting a thread lets other greenlets run, and the lock may be older than gevent's patch.
        if not was_watching:
            threading.Thread(target=self._watch, name="turnfold-deadlines", daemon=True).start()

    def stop(self, connection: Any) -> bool:
        """Returns whether the deadline passed. A cancel request may then still be on its way."""
        with self._lock:
            del self._deadlines[connection]
            if connection in self._late:
                self._late.remove(connection)
                return True
            return False

    def _watch(self) -> None:
        idle_ticks = 0
        while True:
            time.sleep(_TICK)
            with self._lock:
                idle_ticks = 0 if self._deadlines else idle_ticks + 1
                if idle_ticks > 50:
                    self._watching = False
                    return
                overdue = self._newly_late()
            while overdue:
                self._cancel(overdue.pop())

    def _newly_late(self) -> list[Any]:
        now, overdue = time.monotonic(), []
        for connection, deadline in self._deadlines.items():
            if now > deadline and connection not in self._late:
                self._late.add(connection)
                overdue.append(connection)
            elif now > deadline + _GRACE:
                _shut(connection)
        return overdue


def _shut(connection: Any) -> None:
    with (
        contextlib.suppress(OSError, psycopg.Error),
        socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
