"""Runs a statement in the caller's own transaction: SQLAlchemy with any driver, or plain psycopg."""

import inspect
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from turnfold.errors import InvalidMessage
from turnfold.storage.connecting import translate
from turnfold.storage.database import drive, drive_async
from turnfold.storage.statement import Program, Rows, Statement, T


def run_in(connection: Any, program: Program[T]) -> T:
    return drive(program, partial(execute_in, connection))


async def run_in_async(connection: Any, program: Program[T]) -> T:
    return await drive_async(program, partial(execute_in_async, connection))


def execute_in(connection: Any, statement: Statement) -> Rows:
    _check(connection, awaited=False)
    with _translated():
        if isinstance(connection, psycopg.Connection):
            with connection.cursor(row_factory=tuple_row) as cursor:
                return cursor.execute(statement.sql, statement.params).fetchall()
        return [tuple(row) for row in connection.execute(*_for_sqlalchemy(statement))]


async def execute_in_async(connection: Any, statement: Statement) -> Rows:
    _check(connection, awaited=True)
    with _translated():
        if isinstance(connection, psycopg.AsyncConnection):
            async with connection.cursor(row_factory=tuple_row) as cursor:
                return await (await cursor.execute(statement.sql, statement.params)).fetchall()
        return [tuple(row) for row in await connection.execute(*_for_sqlalchemy(statement))]


def _check(connection: Any, *, awaited: bool) -> None:
    execute = getattr(connection, "execute", None)
    known = isinstance(connection, psycopg.BaseConnection) or hasattr(connection, "begin_nested")
    if not known or inspect.iscoroutinefunction(execute) != awaited:
        wanted = "AsyncConnection or AsyncSession" if awaited else "Connection or Session"
        raise InvalidMessage(
            f"connection is of type {type(connection).__name__}; pass a SQLAlchemy {wanted}."
        )


def _for_sqlalchemy(statement: Statement) -> tuple[Any, dict[str, Any]]:
    from sqlalchemy import text

    numbers = itertools.count()
    # Every value goes as text, since asyncpg would otherwise want Python lists for the arrays.
    sql = re.sub("%s", lambda _: f"CAST(:p{next(numbers)} AS text)", statement.sql)
    return text(sql), {f"p{number}": value for number, value in enumerate(statement.params)}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, psycopg.Error) else getattr(error, "orig", None)
        state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
        # The caller's own retry loop knows conflicts and constraint violations by their types.
        if cause is None or state.startswith(("40", "23")):
            if cause is not None and cause is not error:
                error.hide_parameters = True  # type: ignore[attr-defined]
            raise
        raise translate(cause) from None
