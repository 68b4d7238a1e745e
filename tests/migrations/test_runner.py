import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from tests.conftest import run_sql
from tests.support.chats import user
from turnfold import NotMigrated, StorageUnavailable, Turnfold
from turnfold.migrations import downgrade, latest_revision, migrate
from turnfold.models import metadata

OBJECTS = """
SELECT relname FROM pg_class WHERE relnamespace = 'turnfold'::regnamespace AND relname NOT LIKE 'alembic%'
UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'turnfold'::regnamespace ORDER BY 1
"""


def test_migrations_go_up_down_and_up_and_match_the_declared_tables(empty_database_url):
    url = empty_database_url
    assert migrate(url) == (None, latest_revision())
    objects = run_sql(url, OBJECTS)
    downgrade(url, "base")
    assert run_sql(url, OBJECTS) == []
    migrate(url)
    assert run_sql(url, OBJECTS) == objects

    engine = sa.create_engine(url.replace("postgresql://", "postgresql+psycopg://"), poolclass=sa.NullPool)
    options = {"include_schemas": True, "version_table_schema": "turnfold", "compare_server_default": True}
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        inspector = sa.inspect(connection)
        for table in metadata.tables.values():
            key = inspector.get_pk_constraint(table.name, "turnfold")["constrained_columns"]
            assert key == [column.name for column in table.primary_key]


def test_processes_can_migrate_at_once_beside_another_alembic_history(empty_database_url):
    url = empty_database_url
    run_sql(url, "CREATE TABLE public.alembic_version AS SELECT 'host-revision' AS version_num")
    code = f"from turnfold.migrations import migrate; print(); input(); print(migrate({url!r}).before)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)

    assert sorted(process.communicate()[0].strip() for process in processes) == [latest_revision(), "None"]
    assert run_sql(url, "SELECT * FROM public.alembic_version") == [("host-revision",)]
    assert run_sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [
        ("alembic_version",)
    ]


def test_a_second_migration_changes_nothing(tf, database_url):
    tf.append("c", user("Hello."))
    assert migrate(database_url) == (latest_revision(), latest_revision())
    assert tf.context("c").messages == [user("Hello.")]


def test_a_database_from_a_newer_release_is_named_as_such(sql, database_url):
    sql("UPDATE turnfold.alembic_version SET version_num = '9999'")
    with pytest.raises(StorageUnavailable, match="newer release"):
        migrate(database_url)


def test_a_database_that_is_not_migrated_says_what_to_run(empty_database_url):
    with Turnfold(empty_database_url) as tf:
        for operation in (
            lambda: tf.append("c", user("a")),
            lambda: tf.context("c"),
            lambda: tf.history("c"),
        ):
            with pytest.raises(NotMigrated, match="turnfold migrate"):
                operation()


def test_going_down_from_quiet_folds_gives_back_the_earlier_functions(empty_database_url):
    url = empty_database_url
    functions = (
        "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'turnfold'::regnamespace ORDER BY 1"
    )
    migrate(url, "0003")
    before = run_sql(url, functions), run_sql(url, OBJECTS)
    migrate(url, "0004")
    downgrade(url, "0003")
    assert (run_sql(url, functions), run_sql(url, OBJECTS)) == before
