import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tests.support import eventually
from turnfold import AsyncTurnfold, StorageUnavailable, Turnfold

HELLO = {"role": "user", "content": "Hello."}
TIMELY = 10  # seconds; the timeouts under test are far shorter, and the default ones longer


@contextmanager
def both_clients(url, **settings):
    """Each is a function that calls a method by its name."""
    with Turnfold(url, **settings) as client, asyncio.Runner() as runner:
        awaited = AsyncTurnfold(url, **settings)
        yield (
            lambda method, *args, **more: getattr(client, method)(*args, **more),
            lambda method, *args, **more: runner.run(getattr(awaited, method)(*args, **more)),
        )
        runner.run(awaited.close())


def refusals(clients, *call, **more):
    """Makes the call on all the clients at once."""

    def refusal(client):
        started = time.monotonic()
        with pytest.raises(StorageUnavailable) as raised:
            client(*call, **more)
        assert time.monotonic() - started < TIMELY
        return str(raised.value)

    with ThreadPoolExecutor() as threads:
        return list(threads.map(refusal, clients))


def test_clients_and_workers_run_behind_pgbouncer(pgbouncer, redis_url, chat, start_worker):
    worker = start_worker(TURNFOLD_DATABASE_URL=pgbouncer.url, TURNFOLD_CALLS_PER_MINUTE=1000)

    def converse(call, id):
        # Often enough that a driver would have begun to prepare its statements.
        for number, message in enumerate(chat("saffron", 30), 1):
            assert call("append", id, message, key=str(number)) == number
            assert call("context", id).messages[-1] == message
        call("wait", id)
        assert call("context", id, query="saffron").report.recalled
        call("redact", id, 2)
        assert call("rewind", id, 25) == 25
        call("wait", id)
        assert call("context", id).summarized_through > 0
        assert call("delete", id)

    with both_clients(pgbouncer.url, redis_url=redis_url) as clients, ThreadPoolExecutor() as threads:
        list(threads.map(converse, clients, ["sync", "async"]))
    assert {event["level"] for event in worker.events() if event["event"] != "log"} == {"info"}


def test_clients_and_workers_reconnect_after_a_restart_and_a_paid_reply_is_kept(
    own_postgres, database_url, redis_url, chat, model, start_worker
):
    gate = model.hold("They spoke of tea.")
    worker = start_worker(TURNFOLD_LEASE_SECONDS=20)
    with both_clients(database_url, redis_url=redis_url) as clients:
        clients[0]("append", "held", chat("tea"))
        clients[1]("context", "held")
        gate.wait()
        own_postgres.restart()
        for client in clients:
            assert len(client("context", "held").messages) == 22

        own_postgres.stop()
        gate.release()
        assert all("Postgres cannot be reached" in said for said in refusals(clients, "append", "new", HELLO))
        eventually(lambda: worker.events("sweep_failing"))
        own_postgres.start()
        for number, client in enumerate(clients):
            assert client("append", f"new-{number}", chat("rice")) == 22
            client("wait", f"new-{number}")
        clients[0]("wait", "held")
        assert clients[0]("context", "held").summary.startswith("They spoke of tea.")
    assert len(model.requests) == 3


def test_a_worker_that_starts_before_postgres_waits_for_it(own_postgres, tf, chat, start_worker):
    tf.append("chat", chat("tea"))
    own_postgres.stop()
    worker = start_worker()
    assert "TURNFOLD_DATABASE_URL" in worker.events("database_unavailable")[0]["error"]
    own_postgres.start()
    tf.wait("chat")
    assert own_postgres.password not in worker.log


def test_a_frozen_postgres_gives_a_timely_error_and_a_key_settles_the_doubt(own_postgres, database_url, tf):
    quick = {"statement_seconds": 1, "connect_seconds": 2}
    with both_clients(database_url, **quick) as connected, both_clients(database_url, **quick) as new:
        for client in connected:
            client("context", "chat")
        own_postgres.freeze()
        try:
            said = refusals([*connected, *new], "append", "chat", HELLO, key="hello")
        finally:
            own_postgres.thaw()
        assert all("may still have been stored" in each for each in said[:2])
        assert all("cannot be reached" in each for each in said[2:])
        assert [client("append", "chat", HELLO, key="hello") for client in connected] == [1, 1]
    assert len(tf.history("chat")) == 1


def test_a_held_lock_gives_writers_a_timely_error_and_holds_up_no_reader(database_url, tf):
    tf.append("chat", HELLO)
    with both_clients(database_url, statement_seconds=1) as clients, psycopg.connect(database_url) as holder:
        tf.append("chat", HELLO, connection=holder)
        assert all(
            "TURNFOLD_STATEMENT_SECONDS" in said for said in refusals(clients, "append", "chat", HELLO)
        )
        for client in clients:
            assert client("context", "chat").messages == [HELLO]
            assert client("append", "other", HELLO)
        holder.rollback()
        assert [client("append", "chat", HELLO) for client in clients] == [2, 3]


def test_a_locked_conversation_holds_up_no_other_fold(database_url, tf, chat, start_worker):
    tf.append("locked", chat("tea"))
    with psycopg.connect(database_url) as holder:
        tf.append("locked", HELLO, connection=holder)
        start_worker(TURNFOLD_CONCURRENCY=1)
        tf.append("free", chat("rice"))
        tf.wait("free")
        assert tf.context("locked").summary is None
    tf.wait("locked")
    assert tf.context("locked").summary
