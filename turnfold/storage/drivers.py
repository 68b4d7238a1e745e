"""Runs one statement under a savepoint on a connection that is not ours, in each driver's way.

The rows are as psycopg's defaults give them, whatever the connection's owner has set up.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar
from uuid import UUID

import psycopg
from psycopg.pq import Format, TransactionStatus
from psycopg.rows import tuple_row

from turnfold.storage.statement import Rows, Statement

Cursor = TypeVar("Cursor", psycopg.Cursor[Any], psycopg.AsyncCursor[Any])

_SAVE, _RELEASE = "SAVEPOINT turnfold", "RELEASE turnfold"
_UNDO = ("ROLLBACK TO turnfold", _RELEASE)
_OFTEN_REPLACED = [psycopg.adapters.types[name].oid for name in ("timestamptz", "json", "jsonb", "uuid")]
_PLACEHOLDER = re.compile(r"%%|%(?:\((?P<name>\w+)\))?[sbt]")
_described: dict[str, list[str]] = {}  # by statement, of which there are a few dozen


def on_psycopg(connection: psycopg.Connection[Any], statement: Statement) -> Rows:
    """A pipeline sends the savepoint with the statement, in one round trip."""
    # Not `connection.cursor()`: Django's would write the messages into the SQL, which Postgres may log.
    with _with_defaults(psycopg.Cursor(connection, row_factory=tuple_row)) as cursor:
        failures: list[psycopg.Error] = []
        saved = False
        with _noted(failures), connection.pipeline(), _noted(failures):
            if saved := _takes_savepoint(connection):
                connection.execute(_SAVE, prepare=False)
            cursor.execute(statement.sql, statement.params or None, binary=statement.binary)
            if saved:
                connection.execute(_RELEASE, prepare=False)
        if not failures:
            return cursor.fetchall() if cursor.description else []
        with suppress(psycopg.Error):  # the connection may be lost
            for command in _UNDO if saved else ():
                connection.execute(command, prepare=False)
        raise failures[0]


async def on_psycopg_async(connection: psycopg.AsyncConnection[Any], statement: Statement) -> Rows:
    async with _with_defaults(psycopg.AsyncCursor(connection, row_factory=tuple_row)) as cursor:
        failures: list[psycopg.Error] = []
        saved = False
        with _noted(failures):
            async with connection.pipeline():
                with _noted(failures):
                    if saved := _takes_savepoint(connection):
                        await connection.execute(_SAVE, prepare=False)
                    await cursor.execute(statement.sql, statement.params or None, binary=statement.binary)
                    if saved:
                        await connection.execute(_RELEASE, prepare=False)
        if not failures:
            return await cursor.fetchall() if cursor.description else []
        with suppress(psycopg.Error):
            for command in _UNDO if saved else ():
                await connection.execute(command, prepare=False)
        raise failures[0]


def on_psycopg2(connection: Any, statement: Statement) -> Rows:
    from psycopg2 import Error, extensions, extras

    saved = _takes_savepoint(connection)
    given = statement.params
    params = (
        {name: _for_psycopg2(value) for name, value in given.items()}
        if isinstance(given, Mapping)
        else list(map(_for_psycopg2, given))
    )
    with connection.cursor(cursor_factory=extensions.cursor) as cursor:
        extras.register_default_jsonb(cursor)
        if saved:
            cursor.execute(_SAVE)
        try:
            cursor.execute(statement.sql, params or None)
        except Error:
            with suppress(Error):
                for command in _UNDO if saved else ():
                    cursor.execute(command)
            raise
        rows = cursor.fetchall() if cursor.description else []
        if saved:
            cursor.execute(_RELEASE)
    return [tuple(bytes(cell) if isinstance(cell, memoryview) else cell for cell in row) for row in rows]


def on_sqlalchemy(connection: Any, statement: Statement) -> Rows:
    """For its other drivers, such as asyncpg."""
    from sqlalchemy import text

    given = statement.params
    found = [match for match in _PLACEHOLDER.finditer(statement.sql) if match[0] != "%%"]
    values = [given[match["name"]] for match in found] if isinstance(given, Mapping) else list(given)
    autocommits = getattr(connection.connection.dbapi_connection, "autocommit", False)
    with nullcontext() if autocommits else connection.begin_nested():
        marks = [f"(:p{number})" for number in range(len(values))]
        if connection.dialect.driver == "asyncpg":
            # It takes no literal in place of a list or a time, so a string goes as text and is cast.
            for number, kind in enumerate(_parameter_types(connection, statement.sql, len(values))):
                if isinstance(values[number], str):
                    marks[number] = f"CAST(CAST(:p{number} AS text) AS {kind})"
        params = {f"p{number}": value for number, value in enumerate(values)}
        result = connection.execute(text(_marked(statement.sql, marks)), params)
        return [tuple(row) for row in result] if result.returns_rows else []


def _marked(sql: str, marks: list[str]) -> str:
    following = iter(marks)
    return _PLACEHOLDER.sub(lambda match: "%" if match[0] == "%%" else next(following), sql)


def _parameter_types(connection: Any, sql: str, count: int) -> list[str]:
    if sql not in _described:
        numbered = _marked(sql, [f"${number + 1}" for number in range(count)])
        prepared = connection.connection.dbapi_connection.run_async(
            lambda own: own.prepare(numbered, name="")
        )
        # Quoted, since a bare `bit` would mean one bit.
        _described[sql] = [re.sub(r"\w+", r'"\g<0>"', kind.name) for kind in prepared.get_parameters()]
    return _described[sql]


@contextmanager
def _noted(failures: list[psycopg.Error]) -> Iterator[None]:
    """Keeps a pipeline's errors. The first is the cause, and psycopg would log those that follow from it."""
    try:
        yield
    except psycopg.Error as error:
        failures.append(error)


def _takes_savepoint(connection: Any) -> bool:
    status = connection.info.transaction_status
    is_about_to_begin = status == TransactionStatus.IDLE and not connection.autocommit
    return bool(status == TransactionStatus.INTRANS or is_about_to_begin)


def _with_defaults(cursor: Cursor) -> Cursor:
    for oid, format in itertools.product(_OFTEN_REPLACED, Format):
        default = psycopg.adapters.get_loader(oid, format)
        if default and cursor.adapters.get_loader(oid, format) is not default:
            cursor.adapters.register_loader(oid, default)
    return cursor


def _for_psycopg2(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_for_psycopg2, value))
    return str(value) if isinstance(value, UUID) else value
