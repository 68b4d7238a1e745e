"""Runs a program in the caller's own transaction: Django's, SQLAlchemy's, or that of a bare psycopg.

Each statement has a savepoint, so one that fails leaves the transaction as it was.
"""

import asyncio
import inspect
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.errors import LockNotAvailable

from turnfold.errors import InvalidMessage
from turnfold.storage import drivers
from turnfold.storage.connecting import LOCKED, translate
from turnfold.storage.database import drive, drive_async
from turnfold.storage.publisher import Publisher, held_wakes
from turnfold.storage.retries import Retries, written_conversation
from turnfold.storage.statement import Program, Rows, Statement, T

_TRANSACTION = Statement("SELECT pg_current_xact_id_if_assigned()::text")


def run_in(connection: Any, program: Program[T]) -> T:
    _check(connection, awaited=False)
    with _holding_wakes() as wakes:
        result = drive(program, partial(_execute, connection))
    if wakes:
        _wake_after(wakes, _execute(connection, _TRANSACTION))
    return result


async def run_in_async(connection: Any, program: Program[T]) -> T:
    _check(connection, awaited=True)
    with _holding_wakes() as wakes:
        result = await drive_async(program, partial(_execute_async, connection))
    if wakes:
        _wake_after(wakes, await _execute_async(connection, _TRANSACTION))
    return result


def _execute(connection: Any, statement: Statement) -> Rows:
    retries = Retries(statement, float("inf"))
    while True:
        try:
            return _send(connection, statement)
        except Exception as error:
            pause = _pause_after(error, statement, retries)
        time.sleep(pause)


async def _execute_async(connection: Any, statement: Statement) -> Rows:
    retries = Retries(statement, float("inf"))
    while True:
        try:
            return await _send_async(connection, statement)
        except Exception as error:
            pause = _pause_after(error, statement, retries)
        await asyncio.sleep(pause)


def _send(connection: Any, statement: Statement) -> Rows:
    if _is_djangos(connection):
        connection.validate_no_broken_transaction()
        # Asking for a cursor connects, and refuses another thread or an event loop.
        with connection.cursor(), connection.wrap_database_errors:
            return _send(connection.connection, statement)
    if isinstance(connection, psycopg.Connection):
        return drivers.on_psycopg(connection, statement)
    if _is_psycopg2s(connection):
        return drivers.on_psycopg2(connection, statement)
    core = connection.connection() if _is_session(connection) else connection
    if not core.in_transaction():
        core.begin()  # or its `commit` would do nothing
    driver = core.connection.driver_connection
    if not isinstance(driver, psycopg.Connection) and not _is_psycopg2s(driver):
        return drivers.on_sqlalchemy(core, statement)
    with _as_sqlalchemys(core):
        return _send(driver, statement)


async def _send_async(connection: Any, statement: Statement) -> Rows:
    if isinstance(connection, psycopg.AsyncConnection):
        return await drivers.on_psycopg_async(connection, statement)
    core = await connection.connection() if _is_session(connection) else connection
    if not core.in_transaction():
        await core.begin()
    driver = (await core.get_raw_connection()).driver_connection
    if not isinstance(driver, psycopg.AsyncConnection):
        rows: Rows = await core.run_sync(drivers.on_sqlalchemy, statement)
        return rows
    with _as_sqlalchemys(core):
        return await drivers.on_psycopg_async(driver, statement)


def _is_djangos(connection: Any) -> bool:
    return hasattr(connection, "in_atomic_block")


def _is_psycopg2s(connection: Any) -> bool:
    return hasattr(connection, "get_transaction_status")


def _is_session(connection: Any) -> bool:
    return hasattr(connection, "get_bind")


def _check(connection: Any, *, awaited: bool) -> None:
    if _is_djangos(connection):
        if awaited:
            raise InvalidMessage(
                "Django's transactions are sync, so AsyncTurnfold cannot join one. "
                "Use Turnfold, in the function that you give to sync_to_async."
            )
        if connection.vendor != "postgresql":
            raise InvalidMessage(
                f"connection leads to {connection.vendor}; pass the one to Turnfold's Postgres database."
            )
        return
    known = (
        isinstance(connection, psycopg.BaseConnection)
        or hasattr(connection, "begin_nested")
        or _is_psycopg2s(connection)
    )
    if not known or inspect.iscoroutinefunction(getattr(connection, "execute", None)) != awaited:
        wanted = (
            "a SQLAlchemy AsyncConnection or AsyncSession, or a psycopg AsyncConnection"
            if awaited
            else "Django's connection, a SQLAlchemy Connection or Session, or a psycopg Connection"
        )
        raise InvalidMessage(f"connection is of type {type(connection).__name__}; pass {wanted}.")


@contextmanager
def _as_sqlalchemys(core: Any) -> Iterator[None]:
    from sqlalchemy.exc import DBAPIError

    drivers_error = core.dialect.loaded_dbapi.Error
    try:
        yield
    except drivers_error as error:
        raise DBAPIError.instance(None, None, error, drivers_error, dialect=core.dialect) from error


def _pause_after(error: Exception, statement: Statement, retries: Retries) -> float:
    """The seconds until the next try. Raises if there is to be none."""
    cause = _drivers_error(error)
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
    if state == LOCKED and written_conversation(statement) is not None:
        return retries.pause_after(LockNotAvailable())
    # The caller's own retry loop knows conflicts and constraint violations by their types.
    if cause is None or state.startswith(("40", "23")):
        if hasattr(error, "hide_parameters"):
            error.hide_parameters = True
        raise error
    raise translate(cause) from None


def _drivers_error(error: BaseException) -> BaseException | None:
    """Django and SQLAlchemy wrap it, the latter twice for asyncpg."""
    found = getattr(error, "orig", None)
    for each in (error, error.__cause__, found and found.__cause__):
        if hasattr(each, "sqlstate") or hasattr(each, "pgcode"):
            found = each
    return found


@contextmanager
def _holding_wakes() -> Iterator[list[tuple[Publisher, str]]]:
    wakes: list[tuple[Publisher, str]] = []
    token = held_wakes.set(wakes)
    try:
        yield wakes
    finally:
        held_wakes.reset(token)


def _wake_after(wakes: list[tuple[Publisher, str]], transaction: Rows) -> None:
    for publisher, conversation_id in wakes:
        publisher.wake(conversation_id, transaction[0][0])
