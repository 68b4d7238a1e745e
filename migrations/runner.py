"""Runs Alembic in one transaction, one process at a time, and then builds the large indexes."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, cast

import psycopg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from turnfold.errors import StorageUnavailable
from turnfold.migrations.indexes import build_indexes, missing_indexes
from turnfold.migrations.locks import index_lock, lock_schema, lock_tables
from turnfold.settings import Settings
from turnfold.storage.connecting import LOCKED, connect_options, own_connection, translate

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
            migration = _change_schema(connection, action, revision)
    except (sa.exc.DBAPIError, psycopg.Error) as error:
        cause = getattr(error, "orig", error)
        if getattr(cause, "sqlstate", None) == LOCKED:
            raise StorageUnavailable(
                "the migration gave up waiting for a lock, which a long transaction or another migration "
                "holds. Nothing was changed; run it again."
            ) from None
        if isinstance(cause, psycopg.Error):
            raise translate(cause) from None
        raise
    if migration.after is not None:
        _complete_indexes(settings, migration.after, engine.dialect)
    return migration


def _change_schema(
    connection: sa.Connection, action: Callable[[Config, str], None], revision: str
) -> Migration:
    if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
        raise StorageUnavailable(f"the database's encoding is {encoding}; create one with ENCODING 'UTF8'.")
    driver = cast(psycopg.Connection[Any], connection.connection.driver_connection)
    lock_schema(driver)
    # IF NOT EXISTS would need the right to create schemas even when an administrator has made this one.
    if connection.exec_driver_sql("SELECT to_regnamespace('turnfold')").scalar() is None:
        connection.exec_driver_sql("CREATE SCHEMA turnfold")
    config = _config()
    config.attributes["connection"] = connection
    scripts, before = ScriptDirectory.from_config(config), _revision(connection)
    if before is not None and before not in {script.revision for script in scripts.walk_revisions()}:
        raise StorageUnavailable(
            f"the database is at revision {before}, from a newer release. Upgrade Turnfold."
        )
    if before not in (None, scripts.get_current_head() if revision == "head" else revision):
        lock_tables(driver)
    action(config, revision)
    return Migration(before, _revision(connection))


def _complete_indexes(settings: Settings, revision: str, dialect: sa.Dialect) -> None:
    try:
        with own_connection(settings) as builder:
            if missing_indexes(builder, revision):
                # Behind a pooler, a session's settings would reach other clients.
                if builder.execute("SELECT pg_backend_pid()").fetchone() == (builder.info.backend_pid,):
                    builder.execute("SET statement_timeout = 0; SET lock_timeout = '10min'")
                    builder.execute("SET default_transaction_isolation = 'read committed'")
                with own_connection(settings) as holder, index_lock(holder):
                    build_indexes(builder, revision, dialect)
    except StorageUnavailable as error:
        raise StorageUnavailable(
            "the schema is migrated and in use, but an index is still to be built; run `turnfold migrate` "
            f"again. The cause: {str(error).removesuffix(' Nothing was changed.')}"
        ) from None


def _revision(connection: sa.Connection) -> str | None:
    return MigrationContext.configure(
        connection, opts={"version_table_schema": "turnfold"}
    ).get_current_revision()
