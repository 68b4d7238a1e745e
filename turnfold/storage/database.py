"""Runs programs on connections that it keeps open, sync or async.

Our own code keeps them, since it must connect in the caller's thread: a database that is down then fails
at once with its cause, and no background thread has to survive `fork`.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from turnfold.errors import StorageUnavailable
from turnfold.settings import Settings
from turnfold.storage import green
from turnfold.storage.connecting import CANCELLED, READ_ONLY, connect_options
from turnfold.storage.retries import Retries, held_too_long, written_conversation
from turnfold.storage.slots import InUse, Slots
from turnfold.storage.statement import Program, Rows, Statement, T, Work, resume
from turnfold.storage.watchdog import Watchdog

Cursor = TypeVar("Cursor", psycopg.Cursor[Any], psycopg.AsyncCursor[Any])

_PATIENCE = 40
_SESSION = "SELECT pg_backend_pid(), current_setting('transaction_isolation')"
# Our SQL is right at any level, but the stricter ones make unrelated writers repeat their work.
_READ_COMMITTED = "SET default_transaction_isolation = 'read committed'"
_fork_locks: dict[int, threading.Lock] = {}
_inherited: list[Any] = []  # a parent's connections: a child may neither use nor close them


class _Connections(Generic[Cursor]):
    """Holds one cursor for each connection, since making a cursor costs a tenth of a read."""

    def __init__(self, settings: Settings, size: int | None = None) -> None:
        self._options = connect_options(settings)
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
            if not green.is_ready(cursor.connection.pgconn.socket):
                return cursor
            cursor.connection.pgconn.finish()

    def _watch(self, cursor: Cursor, statement: Statement) -> None:
        self._watchdog.start(cursor.connection, self._seconds * (_PATIENCE if statement.patient else 1))

    def _give_back(self, cursor: Cursor, error: psycopg.Error | None) -> None:
        late = self._watchdog.stop(cursor.connection)
        pgconn = cursor.connection.pgconn
        state = error.sqlstate if error else None
        is_stale = state == READ_ONLY or (error is not None and cursor.connection.closed)
        is_set_up = not cursor.connection.prepare_threshold  # `_adapt` has replaced psycopg's default
        is_idle = pgconn.transaction_status == TransactionStatus.IDLE
        if late or is_stale or self._closed or not (is_set_up and is_idle):
            pgconn.finish()
        else:
            self._idle.append(cursor)
        if is_stale:
            self._close_idle()  # they lead to the same server, and each would fail a call of its own
        if late and state == CANCELLED:
            raise StorageUnavailable(
                "a statement ran past TURNFOLD_STATEMENT_SECONDS and was cancelled. "
                "Check the database's load. Nothing was changed."
            ) from None
        if late and error is not None and state is None:
            raise StorageUnavailable(
                "Postgres did not answer within TURNFOLD_STATEMENT_SECONDS. A write may still have been "
                "stored: append with a key, and a retry is harmless."
            ) from None

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().connection.pgconn.finish()

    def _busy(self) -> StorageUnavailable:
        return StorageUnavailable(
            f"all {self._size} connections stayed busy for {self._seconds:g} s. "
            "Check the database's load, or raise TURNFOLD_POOL_SIZE."
        )

    def close(self) -> None:
        """Later calls still work, each on a connection of its own."""
        self._closed = True
        if self._pid == os.getpid():
            self._close_idle()


def _adapt(connection: psycopg.BaseConnection[Any], session: Rows) -> bool:
    """Returns whether to lower the isolation level.

    A pooler gives out a process id of its own, and may send each statement to another session. So nothing
    is prepared or set through one.
    """
    [(backend, isolation)] = session
    is_direct = backend == connection.info.backend_pid
    connection.prepare_threshold = 0 if is_direct else None
    return bool(is_direct and isolation != "read committed")


def drive(program: Program[T], execute: Callable[[Statement], Rows]) -> T:
    try:
        step = next(program)
        while True:
            step = resume(program, step.attempt() if isinstance(step, Work) else execute(step))
    except StopIteration as stop:
        result: T = stop.value
        return result


async def drive_async(program: Program[T], execute: Callable[[Statement], Awaitable[Rows]]) -> T:
    try:
        step = next(program)
        while True:
            answer = await (asyncio.to_thread(step.attempt) if isinstance(step, Work) else execute(step))
            step = resume(program, answer)
    except StopIteration as stop:
        result: T = stop.value
        return result


class Database(_Connections[psycopg.Cursor[Any]]):
    def run(self, program: Program[T]) -> T:
        return drive(program, self.execute)

    def execute(self, statement: Statement) -> Rows:
        if self._pid != os.getpid():
            self._after_fork()
        retries = Retries(statement, self._seconds)
        if (conversation := written_conversation(statement)) is None:
            return self._execute(statement, retries)
        # Writes to one conversation take turns in Postgres anyway. Here they do so without a connection.
        writers = self._writers
        turn = writers.join(conversation)
        try:
            if not turn.acquire(self._seconds):
                raise held_too_long(self._seconds)
            try:
                return self._execute(statement, retries)
            finally:
                turn.release()
        finally:
            writers.leave(conversation)

    def _execute(self, statement: Statement, retries: Retries) -> Rows:
        slots = self._slots
        while True:
            if not slots.acquire(self._seconds):
                raise self._busy()
            try:
                return self._execute_once(statement)
            except psycopg.Error as error:
                pause = retries.pause_after(error)
            finally:
                slots.release()
            time.sleep(pause)

    def _execute_once(self, statement: Statement) -> Rows:
        idle = self._take_idle()
        cursor = idle or green.connect(self._options).cursor()
        self._watch(cursor, statement)
        failure = None
        try:
            if not idle and _adapt(cursor.connection, cursor.execute(_SESSION, prepare=False).fetchall()):
                cursor.execute(_READ_COMMITTED, prepare=False)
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
        self._writers = InUse(lambda: Slots(1))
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
        retries = Retries(statement, self._seconds)
        if (conversation := written_conversation(statement)) is None:
            return await self._execute(statement, retries, loop)
        writers = self._writers
        turn = writers.join((loop, conversation))
        try:
            if not await self._acquire(turn):
                raise held_too_long(self._seconds)
            try:
                return await self._execute(statement, retries, loop)
            finally:
                turn.release()
        finally:
            writers.leave((loop, conversation))

    async def _execute(self, statement: Statement, retries: Retries, loop: asyncio.AbstractEventLoop) -> Rows:
        in_use = self._slots
        slots = in_use.join(loop)
        try:
            while True:
                if not await self._acquire(slots):
                    raise self._busy()
                try:
                    return await self._execute_once(statement, loop)
                except psycopg.Error as error:
                    pause = retries.pause_after(error)
                finally:
                    slots.release()
                await asyncio.sleep(pause)
        finally:
            in_use.leave(loop)

    async def _acquire(self, slots: asyncio.Semaphore) -> bool:
        if not slots.locked():
            return await slots.acquire()
        try:
            async with asyncio.timeout(self._seconds):
                return await slots.acquire()
        except TimeoutError:
            return False

    async def _execute_once(self, statement: Statement, loop: asyncio.AbstractEventLoop) -> Rows:
        idle = self._take_idle()
        cursor = idle or (await psycopg.AsyncConnection.connect(**self._options, autocommit=True)).cursor()
        self._loops[cursor.connection] = loop
        self._watch(cursor, statement)
        failure = None
        try:
            if not idle:
                await cursor.execute(_SESSION, prepare=False)
                if _adapt(cursor.connection, await cursor.fetchall()):
                    await cursor.execute(_READ_COMMITTED, prepare=False)
            await cursor.execute(
                statement.sql, statement.params or None, prepare=statement.hot, binary=statement.binary
            )
            return await cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            failure = error
            raise
        finally:
            del self._loops[cursor.connection]
            self._give_back(cursor, failure)

    def _reset(self) -> None:
        # A semaphore belongs to one event loop, and would keep it alive. Idle connections belong to none.
        self._slots = InUse(lambda: asyncio.Semaphore(self._size))
        self._writers = InUse(asyncio.Semaphore)
        self._loops: dict[object, asyncio.AbstractEventLoop] = {}
        super()._reset()

    def _cancel(self, connection: psycopg.AsyncConnection[Any]) -> None:
        async def cancel() -> None:
            with contextlib.suppress(psycopg.Error):
                await connection.cancel_safe(timeout=1)

        if (loop := self._loops.get(connection)) and not loop.is_closed():
            asyncio.run_coroutine_threadsafe(cancel(), loop)
