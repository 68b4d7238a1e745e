"""Runs SQLAlchemy Core statements on `turnfold.models` as programs, and names their columns.

SQLAlchemy only writes the SQL: psycopg converts the values, and `Database` keeps the deadlines. Importing it
is slow, so nothing that a client imports may import this module.
"""

from collections import namedtuple
from functools import lru_cache
from typing import Any, TypeAlias

import psycopg
import sqlalchemy as sa
from sqlalchemy import func
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from turnfold.storage.database import drive
from turnfold.storage.statement import Program, Statement, T

AnySelect: TypeAlias = "sa.Select[*tuple[Any, ...]]"
Query: TypeAlias = "AnySelect | sa.Update | sa.Delete"
Expression = sa.ColumnElement[Any]
Record = dict[str, Any]

ID = sa.bindparam("conversation", type_=sa.Text)
IDS = sa.bindparam("ids", type_=sa.ARRAY(sa.Text))

_DIALECT = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]


@lru_cache(maxsize=128)
def _compile(query: Query) -> tuple[Any, Any]:
    """Cached by identity: keep a query that runs often in a constant, with `bindparam` for its values."""
    row = namedtuple("row", map(str, query.exported_columns.keys()), rename=True)  # type: ignore[misc]
    return query.compile(dialect=_DIALECT), row


def to_statement(query: Query, *, patient: bool = False, **params: Any) -> Statement:
    expanded = _compile(query)[0].construct_expanded_state(params)
    return Statement(expanded.statement, expanded.parameters, patient=patient)


def rows(query: Query, **options: Any) -> Program[list[Any]]:
    """Named tuples. The options are those of `to_statement`."""
    _, row = _compile(query)
    return [row._make(values) for values in (yield to_statement(query, **options))]


def one(query: Query, **options: Any) -> Program[Any]:
    [row] = yield from rows(query, **options)
    return row


def scalars(query: Query, **options: Any) -> Program[list[Any]]:
    return [value for (value,) in (yield to_statement(query, **options))]


def scalar(query: Query, **options: Any) -> Program[Any]:
    [value] = yield from scalars(query, **options)
    return value


def run_on(connection: psycopg.Connection[Any], program: Program[T]) -> T:
    """For reads that need a transaction, which `Database` does not give."""
    return drive(program, lambda statement: connection.execute(statement.sql, statement.params).fetchall())


def as_record(query: AnySelect) -> Expression:
    """A query's only row as one JSON value, so that a statement can hold several queries on one snapshot."""
    return sa.select(func.row_to_json(query.subquery().table_valued())).scalar_subquery()


def as_records(query: AnySelect) -> Expression:
    found = func.json_agg(query.subquery().table_valued())
    return sa.select(func.coalesce(found, func.json_build_array())).scalar_subquery()


def count_of(source: sa.FromClause, *conditions: Expression) -> Expression:
    return sa.select(func.count()).select_from(source).where(*conditions).scalar_subquery()


def total(value: Expression, where: Expression | None = None) -> Expression:
    """An integer, also of no rows."""
    summed = func.sum(value) if where is None else func.sum(value).filter(where)
    return func.coalesce(summed, 0).cast(sa.BigInteger)
