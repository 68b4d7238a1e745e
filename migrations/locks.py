"""The locks of a migration. Appends queue behind a wait for a table, so each such wait is short."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg import Connection
from psycopg.errors import DeadlockDetected, LockNotAvailable, QueryCanceled

TABLE_TRIES = 10
_PAUSE_SECONDS = 0.7
_SCHEMA_LOCK = int.from_bytes(b"turnfold")
_INDEX_LOCK = _SCHEMA_LOCK + 1
# Conversations first, as every statement takes them.
_TABLES = """
SELECT string_agg(format('turnfold.%I', tablename), ', ' ORDER BY tablename <> 'conversations', tablename)
FROM pg_tables WHERE schemaname = 'turnfold' AND tablename <> 'alembic_version'
    AND pg_has_role(tableowner, 'USAGE')
"""


def lock_schema(connection: Connection[Any]) -> None:
    """Waits for any other migration's transaction."""
    # The server's own limit is meant for requests, and would end the wait below.
    connection.execute("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '10min'")
    connection.execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
    connection.execute("SET LOCAL lock_timeout = '5s'")


def lock_tables(connection: Connection[Any]) -> None:
    """Takes them all at once, so that no later statement waits for one while it holds another."""
    [(tables,)] = connection.execute(_TABLES)
    if tables is None:
        return
    # Autovacuum takes a second to give way. This mode waits for that without stopping any append.
    connection.execute(f"LOCK {tables} IN SHARE UPDATE EXCLUSIVE MODE")
    for _ in range(TABLE_TRIES):
        try:
            with connection.transaction():
                connection.execute("SET LOCAL statement_timeout = '300ms'")
                connection.execute(f"LOCK {tables}")
                connection.execute("SET LOCAL statement_timeout = 0")
            return
        except (QueryCanceled, DeadlockDetected):
            time.sleep(_PAUSE_SECONDS)
    raise LockNotAvailable


@contextmanager
def index_lock(connection: Connection[Any]) -> Iterator[None]:
    """Held by an idle transaction, which a pooler keeps to one server. Build on another connection."""
    with connection.transaction():
        # At a higher level the transaction would keep a snapshot, and a build waits for those.
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        # So would a statement that waited for the lock.
        while connection.execute(f"SELECT pg_try_advisory_xact_lock({_INDEX_LOCK})").fetchone() != (True,):
            time.sleep(0.1)
        yield
