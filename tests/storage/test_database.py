"""The clients' connections: failovers, held conversations and event loops."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.support.chats import chat, user
from tests.support.standby import Standby, multi_host_url
from turnfold import AsyncTurnfold, StorageUnavailable, Turnfold
from turnfold.storage import retries

HELLO = user("Hello.")
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def test_connections_made_in_a_read_only_spell_are_replaced(database_url, sql):
    [(name,)] = sql("SELECT current_database()")
    with psycopg.connect(database_url, autocommit=True) as admin, Turnfold(database_url) as tf:
        awaited = AsyncTurnfold(database_url)
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        with pytest.raises(StorageUnavailable, match="Postgres is read-only"):
            tf.append("c", HELLO)
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(tf.history, "cccccccc")) == [[]] * 8
        assert asyncio.run(awaited.history("c")) == []

        admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
        assert [tf.append("c", HELLO), asyncio.run(awaited.append("c", HELLO))] == [1, 2]
        asyncio.run(awaited.close())


def test_clients_and_workers_follow_a_promotion(own_postgres, database_url, server_folder, start_worker):
    name = database_url.rpartition("/")[2]
    with Standby(
        server_folder / f"standby-of-{own_postgres.port}", own_postgres, synchronous=True
    ) as standby:
        url = multi_host_url(standby, own_postgres, database=name, target=None)
        start_worker(TURNFOLD_DATABASE_URL=url)
        with Turnfold(url) as tf, Turnfold(standby.url_of(name)) as early:
            assert tf.append("c", chat(15)) == 15
            standby.catch_up()
            assert len(early.history("c")) == 15

            own_postgres.kill()
            with suppress(StorageUnavailable):
                tf.history("c")  # its backend may still have been dying
            with pytest.raises(StorageUnavailable, match="no Postgres takes writes"):
                tf.history("c")
            standby.promote()

            assert [early.append("c", HELLO), tf.append("c", chat(6))] == [16, 22]
            tf.wait("c")
            assert tf.context("c").summary


WRITES = [
    ("append", "held", HELLO),
    ("append", "created", HELLO),
    ("rewind", "rewound", 1),
    ("redact", "redacted", 1),
    ("delete", "deleted"),
    ("compact", "compacted"),
]


@pytest.fixture
def holder(tf, database_url):
    """An open transaction that has appended to each conversation of WRITES."""
    with psycopg.connect(database_url) as connection:
        for _, id, *_ in WRITES:
            if id != "created":
                tf.append(id, HELLO)
            tf.append(id, HELLO, connection=connection)
        yield connection


def test_writes_that_wait_for_a_held_conversation_leave_the_connection_to_others(
    holder, database_url, sql, eventually
):
    with Turnfold(database_url, pool_size=1) as tf, ThreadPoolExecutor(30) as threads:
        waiting = [threads.submit(getattr(tf, name), *given) for name, *given in WRITES + WRITES[:1] * 15]
        eventually(lambda: sql(WAITING))
        assert tf.append("free", HELLO) == 1
        assert tf.context("held").messages == [HELLO]
        assert not any(write.done() for write in waiting)
        holder.commit()
        assert [write.result() for write in waiting][1:6] == [2, 1, None, True, None]
        assert len(tf.history("held")) == 18


def test_awaited_writes_leave_it_too(holder, database_url):
    async def run():
        async with AsyncTurnfold(database_url, pool_size=1) as tf:
            waiting = [
                asyncio.create_task(getattr(tf, name)(*given)) for name, *given in WRITES + WRITES[:1] * 15
            ]
            await asyncio.sleep(0)  # they are all ahead in the queue
            assert await tf.append("free", HELLO) == 1
            assert not any(write.done() for write in waiting)
            waiting.pop().cancel()
            holder.commit()
            await asyncio.gather(*waiting)
            assert len(await tf.history("held")) == 17

    asyncio.run(run())


def test_a_write_gives_up_on_a_conversation_that_stays_held(holder, tf, monkeypatch):
    monkeypatch.setattr(retries, "_LOCK_SECONDS", 0.1)
    with pytest.raises(
        StorageUnavailable, match=r"stayed locked for 0\.1 s, probably by an open transaction"
    ):
        tf.append("held", HELLO)


def test_an_append_leaves_the_callers_lock_timeout_alone(holder):
    assert holder.execute("SHOW lock_timeout").fetchall() == [("0",)]


def test_the_async_client_keeps_no_event_loop_alive(database_url):
    tf, loops = AsyncTurnfold(database_url, pool_size=2), weakref.WeakSet()

    async def request():
        loops.add(asyncio.get_running_loop())
        await asyncio.gather(*(tf.append(id, HELLO) for id in "aabc"))

    for _ in range(10):
        asyncio.run(request())
    gc.collect()
    assert not loops
    asyncio.run(tf.close())
