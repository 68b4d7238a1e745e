"""A migration beside open transactions and appends."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.conftest import run_sql
from tests.support.chats import user
from turnfold import InvalidMessage, StorageUnavailable
from turnfold.migrations import downgrade, latest_revision, locks, migrate, runner

INDEXES = """
SELECT pg_get_indexdef(indexrelid), indisvalid FROM pg_index JOIN pg_class c ON c.oid = indexrelid
WHERE relnamespace = 'turnfold'::regnamespace ORDER BY 1
"""
WAITING = """
SELECT pid FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE %s
"""


def test_appends_go_on_during_a_build_and_one_that_is_cut_short_is_done_again(
    tf, sql, database_url, eventually
):
    tf.append("c", user("Hello."))
    whole = sql(INDEXES)
    sql("DROP INDEX turnfold.conversations_listed")
    with ThreadPoolExecutor(2) as threads, psycopg.connect(database_url) as writer:
        tf.append("held", user("Hello."), connection=writer)
        first = threads.submit(migrate, database_url)
        eventually(lambda: sql(WAITING, ["CREATE INDEX CONCURRENTLY%"]))
        assert tf.append("c", user("Again.")) == 2
        sql(WAITING.replace("pid", "pg_cancel_backend(pid)"), ["CREATE INDEX%"])
        with pytest.raises(StorageUnavailable, match="an index is still to be built"):
            first.result()
        assert [valid for _, valid in sql(INDEXES)].count(False) == 1
        assert [each.id for each in tf.conversations()] == ["c"]
        writer.commit()
        assert {*threads.map(migrate, [database_url] * 2)} == {(latest_revision(), latest_revision())}
    assert sql(INDEXES) == whole


def test_indexes_are_built_through_a_pooler(tf, sql, pgbouncer):
    tf.append("c", user("Hello."))
    whole = sql(INDEXES)
    sql("DROP INDEX turnfold.conversations_active")
    migrate(pgbouncer.url)
    assert sql(INDEXES) == whole


def test_a_migration_lets_appends_past_while_it_waits_and_keeps_grants_and_views(
    empty_database_url, eventually, monkeypatch
):
    url = empty_database_url
    schema = """
        SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'turnfold'::regnamespace
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'turnfold'::regnamespace ORDER BY 1
    """
    grants = "SELECT proacl::text FROM pg_proc WHERE oid = 'turnfold.append'::regproc"
    append = """SELECT turnfold.append('c', '{"role": "user", "content": "Hello."}')"""
    migrate(url, "0005")
    run_sql(url, "REVOKE ALL ON FUNCTION turnfold.append FROM PUBLIC")
    run_sql(url, "GRANT EXECUTE ON FUNCTION turnfold.append TO pg_monitor")
    run_sql(url, "CREATE VIEW public.own AS SELECT turnfold.context('c') ->> 'last_seq'")
    before = run_sql(url, schema), run_sql(url, grants)

    with ThreadPoolExecutor(1) as threads, psycopg.connect(url) as reader:
        reader.execute("SELECT FROM turnfold.summaries")
        with monkeypatch.context() as patch, pytest.raises(StorageUnavailable, match="Nothing was changed"):
            patch.setattr(locks, "TABLE_TRIES", 1)
            migrate(url)
        migration = threads.submit(migrate, url)
        eventually(lambda: run_sql(url, WAITING, ["LOCK%"]))
        assert run_sql(url, append) == [(1,)]
        reader.rollback()
        assert migration.result() == ("0005", latest_revision())
    assert (run_sql(url, grants), run_sql(url, append)) == (before[1], [(2,)])
    assert run_sql(url, "TABLE public.own") == [("2",)]

    run_sql(url, append.replace("')", "', tenant => 'acme')"))
    with pytest.raises(InvalidMessage, match="cannot keep tenants apart"):
        downgrade(url, "0005")
    run_sql(url, "SELECT turnfold.delete_conversation(turnfold.key_of('acme', 'c'))")
    downgrade(url, "0005")
    assert (run_sql(url, schema), run_sql(url, grants)) == before
    assert run_sql(url, "TABLE public.own") == [("2",)]


def test_an_append_that_waits_inside_a_function_outlasts_the_migration(
    empty_database_url, eventually, monkeypatch
):
    url, waiting = empty_database_url, []
    append = """
        SELECT last_seq FROM turnfold.write_turns(
            'c', '[{"role": "user", "content": "Hello."}]', '{user}', '{5}', '{f}', NULL, NULL, NULL
        )
    """

    def lock_and_append(connection):
        locks.lock_tables(connection)
        waiting.append(threads.submit(lambda: client.execute(append).fetchall()))
        eventually(lambda: run_sql(url, WAITING, ["%write_turns%"]))

    migrate(url, "0005")
    monkeypatch.setattr(runner, "lock_tables", lock_and_append)
    with ThreadPoolExecutor(1) as threads, psycopg.connect(url, autocommit=True) as client:
        client.execute(append, prepare=True)
        migrate(url)
        assert (waiting[0].result(), client.execute(append).fetchall()) == ([(2,)], [(3,)])
