"""Runs programs on connections that it keeps open, sync or async.

Our own code keeps them, since it must connect in the caller's thread: a database that is down then fails
at once with its cause, and no background thread has to survive `fork`.
"""

import asyncio
import contextlib
import os
import select
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus

from turnfold.errors import StorageUnavailable
from turnfold.settings import Settings
from turnfold.storage.connecting import connect_options, translate
from turnfold.storage.slots import Slots
from turnfold.storage.statement import Program, Rows, Statement, T, Work
from turnfold.storage.watchdog import Watchdog

Cursor = TypeVar("Cursor", psycopg.Cursor[Any], psycopg.AsyncCursor[Any])

_PATIENCE = 40
_CONFLICTS = ("40001", "40P01")  # rolled back, so safe to repeat
_CONFLICT_TRIES = 20
_BACKEND = "SELECT pg_backend_pid()"
_UNKNOWN = 2**31  # the prepare_threshold of a connection that has not been asked what it leads to
_fork_locks: dict[int, threading.Lock] = {}
_inherited: list[Any] = []  # a parent's connections: a child may neither use nor close them


class _Connections(Generic[Cursor]):
    """Holds one cursor for each connection, since making a cursor costs a tenth of a read."""

    def __init__(self, settings: Settings, size: int | None = None) -> None:
        self._options: dict[str, Any] = {
            **connect_options(settings),
            "autocommit": True,
            "prepare_threshold": _UNKNOWN,
        }
        self._seconds = settings.statement_seconds
        self._size = size or settings.pool_size
        self._idle: deque[Cursor] = deque()
        self._closed = False
        self._reset()

    def _reset(self) -> None:
        _inherited.extend(self._idle)
        self._idle = deque()
        self._watchdog = Watchdog(self._cancel)
        self._pid = os.getpid()

    def _after_fork(self) -> None:
        # A lock for each process, since an inherited one may be held by a thread that is gone.
        with _fork_locks.setdefault(os.getpid(), threading.Lock()):
            if self._pid != os.getpid():
                self._reset()

    def _cancel(self, connection: Any) -> None:
        raise NotImplementedError

    def _take_idle(self) -> Cursor | None:
        while True:
            try:
                cursor = self._idle.pop()
            except IndexError:
                return None
            # An idle connection has nothing to read, unless the server has closed it.
            poll = select.poll()
            poll.register(cursor.connection.pgconn.socket, select.POLLIN)
            if not poll.poll(0):
                return cursor
            cursor.connection.pgconn.finish()

    def _watch(self, cursor: Cursor, statement: Statement) -> None:
        self._watchdog.start(cursor.connection, self._seconds * (_PATIENCE if statement.patient else 1))

    def _give_back(self, cursor: Cursor, error: psycopg.Error | None) -> None:
        late = self._watchdog.stop(cursor.connection)
        pgconn = cursor.connection.pgconn
        if late or self._closed or pgconn.transaction_status != TransactionStatus.IDLE:
            pgconn.finish()
        else:
            self._idle.append(cursor)
        if error is not None and late and error.sqlstate is None:
            raise StorageUnavailable(
                "Postgres did not answer within TURNFOLD_STATEMENT_SECONDS. A write may still have been "
                "stored: append with a key, and a retry is harmless."
            ) from None

    def _busy(self) -> StorageUnavailable:
        return StorageUnavailable(
            f"all {self._size} connections stayed busy for {self._seconds:g} s. "
            "Check the database's load, or raise TURNFOLD_POOL_SIZE."
        )

    def close(self) -> None:
        """Later calls still work, each on a connection of its own."""
        self._closed = True
        if self._pid == os.getpid():
            while cursor := self._take_idle():
                cursor.connection.pgconn.finish()


def _allow_preparing(connection: psycopg.BaseConnection[Any], backend: Rows) -> None:
    """A pooler gives out a process id of its own, and may send each statement to another session."""
    connection.prepare_threshold = 0 if backend[0][0] == connection.info.backend_pid else None


def drive(program: Program[T], execute: Callable[[Statement], Rows]) -> T:
    try:
        step = next(program)
        while True:
            step = program.send([(step.run(),)] if isinstance(step, Work) else execute(step))
    except StopIteration as stop:
        result: T = stop.value
        return result


async def drive_async(program: Program[T], execute: Callable[[Statement], Awaitable[Rows]]) -> T:
    try:
        step = next(program)
        while True:
            rows = [(await asyncio.to_thread(step.run),)] if isinstance(step, Work) else await execute(step)
            step = program.send(rows)
    except StopIteration as stop:
        result: T = stop.value
        return result


class Database(_Connections[psycopg.Cursor[Any]]):
    def run(self, program: Program[T]) -> T:
        return drive(program, self.execute)

    def execute(self, statement: Statement) -> Rows:
        if self._pid != os.getpid():
            self._after_fork()
        slots = self._slots
        if not slots.acquire(self._seconds):
            raise self._busy()
        try:
            tries = 1
            while True:
                try:
                    return self._execute_once(statement)
                except psycopg.Error as error:
                    if error.sqlstate not in _CONFLICTS or tries == _CONFLICT_TRIES:
                        raise translate(error) from None
                    tries += 1
        finally:
            slots.release()

    def _execute_once(self, statement: Statement) -> Rows:
        cursor = self._take_idle() or psycopg.connect(**self._options).cursor()
        self._watch(cursor, statement)
        failure = None
        try:
            if cursor.connection.prepare_threshold == _UNKNOWN:
                _allow_preparing(cursor.connection, cursor.execute(_BACKEND).fetchall())
            cursor.execute(
                statement.sql, statement.params or None, prepare=statement.hot, binary=statement.binary
            )
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            failure = error
            raise
        finally:
            self._give_back(cursor, failure)

    def _reset(self) -> None:
        self._slots = Slots(self._size)
        super()._reset()

    def _cancel(self, connection: psycopg.Connection[Any]) -> None:
        def cancel() -> None:
            with contextlib.suppress(psycopg.Error):
                connection.cancel_safe(timeout=1)

        threading.Thread(target=cancel, daemon=True).start()


class AsyncDatabase(_Connections[psycopg.AsyncCursor[Any]]):
    async def run(self, program: Program[T]) -> T:
        return await drive_async(program, self.execute)

    async def execute(self, statement: Statement) -> Rows:
        if self._pid != os.getpid():
            self._after_fork()
        loop = asyncio.get_running_loop()
        slots = self._slots.get(loop) or self._slots.setdefault(loop, asyncio.Semaphore(self._size))
        try:
            await (asyncio.wait_for(slots.acquire(), self._seconds) if slots.locked() else slots.acquire())
        except TimeoutError:
            raise self._busy() from None
        try:
            tries = 1
            while True:
                try:
                    return await self._execute_once(statement, loop)
                except psycopg.Error as error:
                    if error.sqlstate not in _CONFLICTS or tries == _CONFLICT_TRIES:
                        raise translate(error) from None
                    tries += 1
        finally:
            slots.release()

    async def _execute_once(self, statement: Statement, loop: asyncio.AbstractEventLoop) -> Rows:
        cursor = self._take_idle() or (await psycopg.AsyncConnection.connect(**self._options)).cursor()
        self._loops[cursor.connection] = loop
        self._watch(cursor, statement)
        failure = None
        try:
            if cursor.connection.prepare_threshold == _UNKNOWN:
                _allow_preparing(cursor.connection, await (await cursor.execute(_BACKEND)).fetchall())
            await cursor.execute(
                statement.sql, statement.params or None, prepare=statement.hot, binary=statement.binary
            )
            return await cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            failure = error
            raise
        finally:
            self._give_back(cursor, failure)

    def _reset(self) -> None:
        # A semaphore belongs to one event loop; idle connections belong to none.
        self._slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
        self._loops: WeakKeyDictionary[object, asyncio.AbstractEventLoop] = WeakKeyDictionary()
        super()._reset()

    def _cancel(self, connection: psycopg.AsyncConnection[Any]) -> None:
        async def cancel() -> None:
            with contextlib.suppress(psycopg.Error):
                await connection.cancel_safe(timeout=1)

        if not (loop := self._loops[connection]).is_closed():
            asyncio.run_coroutine_threadsafe(cancel(), loop)
