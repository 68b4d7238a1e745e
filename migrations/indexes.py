"""Builds the indexes that `turnfold.models` declares with `concurrent_index`, while appends go on.

This follows the migration's transaction. Whatever an interrupted run left undone, the next one does.
"""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op
from psycopg import Connection
from sqlalchemy.schema import CreateIndex

from turnfold.models import metadata

_IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(%s)"
# A thousand rows at a time, so that no append waits long for its own. The sweep sees to any that is locked.
_FILL_LISTING = """
WITH batch AS (SELECT id FROM turnfold.conversations WHERE id > %s ORDER BY id LIMIT 1000), filled AS (
    UPDATE turnfold.conversations SET
        listed_at = updated_at, created_at = coalesce(created_at, turnfold.first_written(id, updated_at))
    WHERE id = ANY (ARRAY(
        SELECT id FROM turnfold.conversations WHERE id = ANY (ARRAY(TABLE batch)) AND listed_at IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    ))
) SELECT max(id) FROM batch
"""


def missing_indexes(connection: Connection[Any], revision: str) -> list[sa.Index]:
    """A build that was cut short leaves an invalid index, which counts as missing."""
    return [
        index
        for index in _declared(lambda since: since <= revision)
        if connection.execute(_IS_VALID, (f"turnfold.{index.name}",)).fetchone() != (True,)
    ]


def build_indexes(connection: Connection[Any], revision: str, dialect: sa.Dialect) -> None:
    """The connection must be in autocommit."""
    missing = missing_indexes(connection, revision)
    if any(index.name == "conversations_active" for index in missing):
        _fill_listing(connection)  # first, or that index would begin with a dead entry for every row
    for index in missing:
        statement = str(CreateIndex(index).compile(dialect=dialect))
        [(size,)] = connection.execute("SELECT pg_relation_size(%s)", (str(index.table),))
        # A concurrent build waits for every older transaction in the database, which a new schema need not.
        if size:
            statement = statement.replace(" INDEX ", " INDEX CONCURRENTLY ", 1)
        connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS turnfold.{index.name}")
        connection.execute(statement)


def drop_indexes(revision: str) -> None:
    """For that revision's `downgrade`."""
    for index in _declared(lambda since: since == revision):
        op.execute(f"DROP INDEX IF EXISTS turnfold.{index.name}")


def _declared(is_wanted: Callable[[str], bool]) -> list[sa.Index]:
    indexes = (index for table in metadata.tables.values() for index in table.indexes)
    wanted = (index for index in indexes if "since" in index.info and is_wanted(index.info["since"]))
    return sorted(wanted, key=lambda index: str(index.name))


def _fill_listing(connection: Connection[Any]) -> None:
    after = ""
    while after is not None:
        [(after,)] = connection.execute(_FILL_LISTING, (after,))
