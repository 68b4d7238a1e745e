"""Waits for Postgres without stopping the other greenlets, under gevent or eventlet.

psycopg chooses how to wait when it is imported. It misses a patch that comes later, as under
`gunicorn --preload`, and eventlet's at any time. Only our own connections are changed here.
"""

import select
import time
from types import BuiltinFunctionType
from typing import Any

import psycopg
from psycopg import pq, waiting
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_attempts, make_conninfo, timeout_from_conninfo
from psycopg.errors import ConnectionTimeout


def is_patched() -> bool:
    return not isinstance(select.select, BuiltinFunctionType)


def is_ready(socket: int, seconds: float = 0, *, writing: bool = False) -> bool:
    # Windows and eventlet have no `poll`. Elsewhere `select` fails on a descriptor above 1,023.
    if not hasattr(select, "poll"):
        return any(select.select([] if writing else [socket], [socket] if writing else [], [socket], seconds))
    poll = select.poll()
    poll.register(socket, select.POLLOUT if writing else select.POLLIN)
    return bool(poll.poll(seconds * 1000))


class Connection(psycopg.Connection[Any]):
    def wait(self, gen: PQGen[RV], *args: Any, **options: Any) -> RV:
        if not is_patched():
            return super().wait(gen, *args, **options)
        wait = waiting.wait_poll if hasattr(select, "poll") else waiting.wait_select
        return wait(gen, self.pgconn.socket, 1.0)

    def cancel_safe(self, *, timeout: float = 30.0) -> None:
        if not (is_patched() and psycopg.capabilities.has_cancel_safe()):
            return super().cancel_safe(timeout=timeout)
        request = self.pgconn.cancel_conn()
        try:
            request.start()
            _complete(request, request.poll, timeout)
        finally:
            request.finish()


def connect(options: dict[str, Any]) -> Connection:
    """In autocommit mode. `options` are libpq's."""
    if not is_patched():
        return Connection.connect(**options, autocommit=True)
    failures = []
    for attempt in conninfo_attempts(options):
        pgconn = pq.PGconn.connect_start(make_conninfo("", **attempt).encode())
        try:
            _complete(pgconn, pgconn.connect_poll, timeout_from_conninfo(options))
        except BaseException as error:
            pgconn.finish()
            if not isinstance(error, psycopg.Error):
                raise
            failures.append(str(error))
        else:
            pgconn.nonblocking = 1
            connection = Connection(pgconn)
            connection.autocommit = True
            return connection
    raise psycopg.OperationalError("\n".join(failures))


def _complete(opening: Any, advance: Any, seconds: float) -> None:
    """libpq's handshake, for a connection or a cancel request."""
    deadline = time.monotonic() + seconds
    state = pq.PollingStatus.WRITING
    while state != pq.PollingStatus.OK:
        if state == pq.PollingStatus.FAILED or opening.status == pq.ConnStatus.BAD:
            raise psycopg.OperationalError(opening.error_message.decode(errors="replace").strip())
        left = max(0, deadline - time.monotonic())
        if not is_ready(opening.socket, left, writing=state == pq.PollingStatus.WRITING):
            raise ConnectionTimeout("connection timeout expired")
        state = advance()
