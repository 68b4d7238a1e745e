"""Runs Alembic in one transaction, one process at a time."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psycopg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from turnfold.errors import StorageUnavailable
from turnfold.settings import Settings
from turnfold.storage.connecting import LOCKED, connect_options, translate

_LOCK = int.from_bytes(b"turnfold")
_alembic_globals = threading.Lock()


class Migration(NamedTuple):
    before: str | None
    after: str | None


def migrate(database_url: str | None = None, revision: str = "head") -> Migration:
    return _run(command.upgrade, database_url, revision)


def downgrade(database_url: str | None, revision: str) -> Migration:
    """Going down to "base" drops every conversation."""
    return _run(command.downgrade, database_url, revision)


def latest_revision() -> str:
    return str(ScriptDirectory.from_config(_config()).get_current_head())


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def _run(action: Callable[[Config, str], None], database_url: str | None, revision: str) -> Migration:
    settings = Settings.load(database_url=database_url)
    options = connect_options(settings)
    engine = sa.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(**options, prepare_threshold=None),
        poolclass=sa.NullPool,
        isolation_level="READ COMMITTED",
    )
    try:
        with _alembic_globals, engine.begin() as connection:
            config = _config()
            config.attributes["connection"] = connection
            _prepare(connection)
            before = _revision(connection)
            known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
            if before is not None and before not in known:
                raise StorageUnavailable(
                    f"the database is at revision {before}, from a newer release. Upgrade Turnfold."
                )
            action(config, revision)
            return Migration(before, _revision(connection))
    except sa.exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) == LOCKED:
            raise StorageUnavailable(
                "the migration gave up waiting for a lock, which a long transaction or another migration "
                "holds. Nothing was changed; run it again."
            ) from None
        if isinstance(error.orig, psycopg.Error):
            raise translate(error.orig) from None
        raise


def _prepare(connection: sa.Connection) -> None:
    if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
        raise StorageUnavailable(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'.")
    # The server's own limit is meant for requests, and would end the wait below.
    connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
    # Wait long for another migration, but briefly for a table, since requests queue behind that wait.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '10min'")
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
    connection.exec_driver_sql("SET LOCAL lock_timeout = '5s'")
    # IF NOT EXISTS would need the right to create schemas even when an administrator has made this one.
    if connection.exec_driver_sql("SELECT to_regnamespace('turnfold')").scalar() is None:
        connection.exec_driver_sql("CREATE SCHEMA turnfold")


def _revision(connection: sa.Connection) -> str | None:
    return MigrationContext.configure(
        connection, opts={"version_table_schema": "turnfold"}
    ).get_current_revision()
