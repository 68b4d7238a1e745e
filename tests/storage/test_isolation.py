"""Edits beside a write to the index, under each default isolation level."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.support.chats import user
from turnfold import Turnfold
from turnfold.recall.postings import encode, key, pack
from turnfold.recall.terms import terms
from turnfold.storage import edits
from turnfold.storage.database import drive

LEVELS = ["read committed", "repeatable read", "serializable"]
EDITS = {
    "redacted": lambda id: edits.redact(id, 3),
    "rewound": lambda id: edits.rewind(id, 2),
    "deleted": edits.delete,
}
WRITE = "SELECT turnfold.index_write(%s, %s, %s, %s, %s)"
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
HOLDING = "SELECT conversation_id FROM turnfold.index_batches WHERE position(%s IN entries) > 0"
SECRET = [pack([key(terms("zebra")[0])])]


@pytest.fixture(params=LEVELS)
def level(request, sql):
    [(name,)] = sql("SELECT current_database()")
    sql(f"ALTER DATABASE {name} SET default_transaction_isolation = '{request.param}'")


@pytest.fixture
def index_write(tf, sql):
    """Makes a leased conversation, and gives the arguments that index its turns after `indexed`."""

    def prepare(id, indexed):
        tf.append(id, [user("Hello."), user("Good day."), user("A zebra.")])
        [(lease,)] = sql(
            "UPDATE turnfold.conversations SET lease = gen_random_uuid() WHERE id = %s RETURNING lease", [id]
        )
        turns = tf.history(id)
        if indexed:
            sql(WRITE, (id, lease, 1, *encode(turns[:indexed])))
        return id, lease, indexed + 1, *encode(turns[indexed:])

    return prepare


def as_a_pooled_client(url, edit, id):
    """Keeps the database's isolation level, and waits in Postgres, as release 1 does."""

    def execute(statement):
        waiting = statement.sql.replace("turnfold.lock_briefly(%s)", "%s")
        while True:
            with suppress(psycopg.errors.SerializationFailure):
                return connection.execute(waiting, statement.params).fetchall()

    with psycopg.connect(url, autocommit=True) as connection:
        drive(edit(id), execute)


def test_an_edit_erases_the_index_write_that_it_waited_for(level, index_write, database_url, sql, eventually):
    with psycopg.connect(database_url) as worker, ThreadPoolExecutor(6) as threads:
        worker.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        writes = [(edit, index_write(f"{name}-{n}", n)) for name, edit in EDITS.items() for n in (0, 1)]
        for _, write in writes:
            worker.execute(WRITE, write)
        assert len(worker.execute(HOLDING, SECRET).fetchall()) == 6
        editing = [threads.submit(as_a_pooled_client, database_url, edit, write[0]) for edit, write in writes]
        eventually(lambda: len(sql(WAITING)) == 6)
        worker.commit()
        for edit in editing:
            edit.result()
    assert sql(HOLDING, SECRET) == []
    assert (
        sql("SELECT page FROM turnfold.index_outlines WHERE records = '' OR conversation_id ~ 'deleted'")
        == []
    )


def test_an_index_write_that_began_before_an_edit_stores_nothing(level, index_write, tf, database_url, sql):
    with psycopg.connect(database_url) as worker:
        for id, edit in EDITS.items():
            write = index_write(id, 1)
            worker.execute("SELECT 1")  # takes the snapshot
            tf.append(id, user("More."))
            tf.run(edit(id))
            with suppress(psycopg.errors.SerializationFailure):
                assert worker.execute(WRITE, write).fetchall() == [(None,)]
            worker.commit()
    assert sql(HOLDING, SECRET) == []


@pytest.mark.parametrize("level", ["serializable"], indirect=True)
def test_clients_behind_a_pooler_all_get_their_turn(level, pgbouncer):
    def write(_):
        with Turnfold(pgbouncer.url) as tf:
            return [tf.append("c", user("Hello.")) for _ in range(15)]

    with ThreadPoolExecutor(4) as threads:
        assert sorted(seq for seqs in threads.map(write, range(4)) for seq in seqs) == list(range(1, 61))
