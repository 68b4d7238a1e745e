"""Threads, fork, event loops, callers' transactions and what `import turnfold` loads."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tests.support.chats import chat, user
from turnfold import AsyncTurnfold, InvalidMessage, InvalidPolicy, Policy, StorageUnavailable, Turnfold
from turnfold.stack import free_port
from turnfold.storage.broker import Broker


@pytest.fixture
def queued(tf):
    return lambda: Broker(tf.settings).waiting(100)


@pytest.fixture
def engine_url(database_url):
    return database_url.replace("postgresql://", "postgresql+psycopg://")


def test_threads_share_a_client_without_gaps_or_duplicates(tf):
    def write(n):
        return tf.append("c", user(str(n % 100)), key=str(n % 100))

    with ThreadPoolExecutor(16) as threads:
        seqs = list(threads.map(write, range(200)))
    assert seqs[:100] == seqs[100:]
    assert {turn.seq: int(turn.message["content"]) for turn in tf.history("c")} == dict(
        zip(seqs, range(100), strict=False)
    )


def test_crossing_the_threshold_publishes_one_message_that_holds_only_the_id(
    tf, queued, eventually, own_redis
):
    for message in chat(30):
        tf.append("c", message)
    tf.append("d", chat(21))
    assert eventually(lambda: "d" in queued() and queued()) == ["d", "c"]


def test_a_forked_child_gets_its_own_connections_and_publisher(database_url, redis_url, queued):
    code = f"""
import os
from tests.support.chats import chat
from turnfold import Turnfold
tf = Turnfold({database_url!r}, {redis_url!r})
tf.append("parent", chat(21))
child = os.fork()
name = "parent" if child else "child"
for message in chat(100):
    last = tf.append(name, message)
    assert tf.context(name).report.last_seq == last
if child:
    assert os.waitpid(child, 0)[1] == 0
    assert len(tf.history("parent")) == 121
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
    assert set(queued()) == {"child", "parent"}


def test_an_append_joins_the_callers_transaction(tf, engine_url, database_url, queued, eventually):
    engine = sa.create_engine(engine_url, poolclass=sa.NullPool)
    openers = {
        "core": engine.connect,
        "orm": lambda: Session(engine),
        "raw": lambda: psycopg.connect(database_url),
    }
    for name, open_connection in openers.items():
        with open_connection() as connection:
            assert tf.append(f"{name}-undone", chat(21), connection=connection) == 21
            connection.rollback()
            tf.append(name, chat(21), connection=connection, key="k", pinned=False)
            assert tf.history(name) == []
            assert name not in queued()
            connection.commit()
        eventually(lambda name=name: name in queued())
        assert tf.history(f"{name}-undone") == []
    assert sorted(queued()) == sorted(openers), "a rollback enqueues nothing"


def test_a_rolled_back_savepoint_enqueues_nothing(tf, engine_url, queued, eventually):
    with sa.create_engine(engine_url, poolclass=sa.NullPool).begin() as connection:
        savepoint = connection.begin_nested()
        tf.append("undone", chat(21), connection=connection)
        savepoint.rollback()
        tf.append("kept", chat(21), connection=connection)
    assert eventually(queued) == ["kept"]


def test_an_error_in_the_callers_transaction_is_ours_and_quotes_no_text(tf, engine_url):
    engine = sa.create_engine(engine_url, poolclass=sa.NullPool)
    with engine.connect() as connection, pytest.raises(InvalidPolicy) as raised:
        tf.append("c", user("private words"), policy="missing", connection=connection)
    assert "private words" not in str(raised.getrepr(style="native")).rpartition("connection=connection")[2]


def test_the_async_client_has_the_same_methods_and_arguments():
    def public(client):
        methods = inspect.getmembers(client, inspect.isfunction)
        return {
            name: inspect.signature(method)
            for name, method in methods
            # Only the async `run` has to know how much work it is given.
            if (name[0] != "_" or name == "__init__") and name != "run"
        }

    assert public(AsyncTurnfold) == public(Turnfold)


def test_the_async_client_does_all_that_the_sync_one_does(database_url, redis_url, engine_url, start_worker):
    start_worker()
    tf = AsyncTurnfold(database_url, redis_url)

    async def write():
        await tf.set_policy(Policy(threshold=50))
        seqs = await asyncio.gather(*(tf.append("c", user(f"note {n}")) for n in range(40)))
        assert sorted(seqs) == list(range(1, 41))
        engine = create_async_engine(engine_url, poolclass=sa.NullPool)
        async with AsyncSession(engine) as session, session.begin():
            assert await tf.append("c", user("The zebra is striped."), connection=session) == 41
        with pytest.raises(InvalidMessage, match="AsyncConnection"):
            await tf.append("c", user("a"), connection=Session())

    async def read():
        async with tf:
            await tf.compact("c")
            await tf.wait("c")
            contexts = await asyncio.gather(*(tf.context("c") for _ in range(20)))
            assert {context.summarized_through for context in contexts} == {31}
            assert [turn.seq for turn in await tf.search("c", "zebra")] == [41]
            await tf.redact("c", 41)
            assert (await tf.history("c", after=40))[0].message == user("[redacted]")
            assert await tf.rewind("c", 5) == 5
            assert (await tf.get_policy()).threshold == 50
            assert await tf.delete("c")

    asyncio.run(write())
    asyncio.run(read())  # on a second event loop


def test_a_cancelled_call_leaves_the_async_pool_usable(database_url):
    async def run():
        async with AsyncTurnfold(database_url, pool_size=1) as tf:
            await tf.append("c", user("a"))
            with psycopg.connect(database_url) as blocker:
                blocker.execute("SELECT FROM turnfold.conversations FOR UPDATE")
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(tf.append("c", user("cancelled")), 0.1)
            assert await tf.append("c", user("b")) == 2

    asyncio.run(run())


def test_a_database_that_is_down_says_so_without_the_password():
    with Turnfold(f"postgres://app:hunter2@127.0.0.1:{free_port()}/app") as tf:
        with pytest.raises(StorageUnavailable, match=r"cannot be reached.*TURNFOLD_DATABASE_URL") as raised:
            tf.context("c")
        assert "hunter2" not in f"{raised.value} {tf.settings}"


def test_a_web_backend_loads_no_worker_package_even_when_it_publishes(database_url, redis_url, queued):
    code = f"""
import json, sys
import turnfold
with turnfold.Turnfold({database_url!r}, {redis_url!r}) as tf:
    tf.append("c", [{{"role": "user", "content": "Hello there."}}] * 30)
    tf.context("c", max_tokens=100, query="hello")
    while "redis" not in sys.modules:
        tf.history("c")
print(json.dumps(list(sys.modules)))
"""
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout)
    assert not {"openai", "celery", "kombu", "sqlalchemy", "alembic", "rich", "numpy"}.intersection(loaded)
    assert not {"turnfold.server", "aiohttp", "fastapi", "pydantic", "uvicorn"}.intersection(loaded)


def test_neither_client_loads_sqlalchemy(database_url):
    code = f"""
import asyncio, sys
import turnfold

def calls(tf):
    yield tf.set_policy(turnfold.Policy("short", threshold=4, keep=2))
    yield tf.append("c", [{{"role": "user", "content": "Hello there."}}] * 9, policy="short")
    yield tf.context("c", max_tokens=100, query="hello")
    yield tf.history("c")
    yield tf.search("c", "hello")

async def awaited():
    async with turnfold.AsyncTurnfold({database_url!r}) as tf:
        for call in calls(tf):
            await call

with turnfold.Turnfold({database_url!r}) as tf:
    list(calls(tf))
asyncio.run(awaited())
assert "sqlalchemy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_worker_app_leaves_a_hosts_celery_app_alone():
    code = """
import celery
host = celery.Celery("host")
import turnfold.worker
assert celery.current_app.main == "host" and "turnfold.fold" not in host.tasks
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)
