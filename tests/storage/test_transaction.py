"""`connection=`, through every driver."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime, timedelta, timezone
from functools import partial

import django.apps
import django.db
import django.db.transaction
import psycopg
import psycopg2
import pytest
import sqlalchemy as sa
from django.conf import settings
from django.db.utils import ConnectionHandler
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tests.support.branches import WAITING, faults, said
from tests.support.chats import assistant, chat, user
from tests.support.toy_encoder import TOY
from turnfold import AsyncTurnfold, ConversationExists, InvalidMessage, KeyConflict, Policy, Turnfold
from turnfold.integrations.tail import replace_tail
from turnfold.operations.accounts import Limits
from turnfold.storage.broker import Broker
from turnfold.tenants import split_key

AT = datetime(2031, 3, 4, 23, 30, tzinfo=timezone(timedelta(hours=-7)))
ODD = user("100% of :these %s %(name)s '\\ \0 é")


def django_connection(url, engine="postgresql", **options):
    if not settings.configured:
        # Its least convenient setting: Django then strips the zone from every time that it reads.
        settings.configure(USE_TZ=False, TIME_ZONE=None)
        django.apps.apps.populate([])
    parameters = psycopg.conninfo.conninfo_to_dict(url)
    database = {"ENGINE": f"django.db.backends.{engine}", "NAME": parameters.pop("dbname")}
    return ConnectionHandler({"default": {**database, "OPTIONS": parameters | options}})["default"]


def engine(url, driver="psycopg", make=sa.create_engine, **options):
    return make(url.replace("postgresql://", f"postgresql+{driver}://"), poolclass=sa.NullPool, **options)


class Caller:
    """A client with a connection. Its methods are the client's, passing `connection=`, and are sync."""

    def __init__(self, client, connection, runner):
        self.client, self.connection, self._runner = client, connection, runner

    def outside(self):
        return Caller(self.client, None, self._runner)

    def __getattr__(self, name):
        if name in ("commit", "rollback", "close"):
            method = getattr(self.connection, name)
        else:
            method = partial(getattr(self.client, name), connection=self.connection)

        def call(*arguments, **options):
            result = method(*arguments, **options)
            return self._runner.run(result) if inspect.iscoroutine(result) else result

        return call


@pytest.fixture
def callers(database_url, redis_url):
    """One of each kind, in a tenant of that name."""
    url, options = database_url, {"encoder": TOY}
    with asyncio.Runner() as runner, ExitStack() as stack:
        sync = stack.enter_context(Turnfold(url, redis_url, **options))
        awaited = AsyncTurnfold(url, redis_url, **options)
        stack.callback(lambda: runner.run(awaited.close()))
        (djangos := django_connection(url)).set_autocommit(False)
        kinds = {
            "django": (sync, djangos),
            "psycopg": (sync, psycopg.connect(url, row_factory=dict_row)),
            "psycopg2": (sync, psycopg2.connect(url)),
            "core": (sync, engine(url).connect()),
            "orm": (sync, Session(engine(url, "psycopg2"))),
            "async psycopg": (awaited, runner.run(psycopg.AsyncConnection.connect(url))),
            "async core": (awaited, runner.run(engine(url, make=create_async_engine).connect().start())),
            "asyncpg": (awaited, AsyncSession(engine(url, "asyncpg", create_async_engine))),
        }
        made = {name: Caller(client.tenant(name), own, runner) for name, (client, own) in kinds.items()}
        for caller in made.values():
            stack.callback(caller.close)
        yield made


def reads(client):
    return [
        client.context("c"),
        client.context("c", max_tokens=900, query="Which hotel has ZX-7001?"),
        client.context("other", query="Which hotel has ZX-7001?", scope="user"),
        client.search("c", "lodging"),
        client.search("other", "ZX-7001", scope="user"),
        [(t, t.created_at.utcoffset(), t.id, t.metadata) for t in client.history("c")],
        client.history("c", before=5, limit=2),
        client.conversation("c"),
        client.conversations(user="ann", before=client.conversations(limit=1)[0].cursor),
        client.copies("c", 1),
        client.facts("c"),
        client.facts(user="ann"),
        client.export_user("ann"),
        client.usage(),
        client.limits(),
        client.get_policy(),
    ]


def test_every_read_and_edit_joins_the_transaction(callers, start_worker, tf, database_url, caplog):
    worker = start_worker(TURNFOLD_PLUGINS="tests.support.toy_encoder", TURNFOLD_ENCODER="toy")
    history = [user("My hotel booking number is ZX-7001."), *chat(21, 2)]
    for name in callers:
        tf.tenant(name).append("c", history, user="ann", at=AT)
        tf.tenant(name).append("other", chat(1), user="ann")
    for name in callers:
        tf.tenant(name).wait("c")
    worker.kill()

    for name, caller in callers.items():
        print("through", name)
        own = caller.outside()
        before = reads(own)
        assert before[1].report.recalled
        assert reads(caller) == before

        assert caller.append("c", ODD, key="k", at=AT, metadata={"a": 1}) == 23
        with pytest.raises(KeyConflict):
            caller.append("c", user("Other."), key="k")
        with pytest.raises(ConversationExists):
            caller.fork("c", "other")
        assert caller.context("c").messages[-1] == ODD
        caller.update("c", title="50%", metadata={"b": 2}, merge=True)
        caller.update_turn("c", 23, metadata={"c": 3}, merge=True)
        assert caller.history("c", after=22)[0].metadata == {"a": 1, "c": 3}
        caller.remember("c", "Ann likes tea.")
        elsewhere = caller.context("other", query="100% of these", scope="user")
        assert "likes tea" in str(elsewhere.messages)
        assert ("c", 23) in [(each.conversation, each.seq) for each in elsewhere.report.elsewhere]
        assert caller.search("other", "100%", scope="user")[0].message == ODD
        caller.forget(caller.facts("c")[0].id)
        assert caller.fork("c", "b", 22) == 22
        respelled = {"content": history[0]["content"], "role": "user"}
        assert caller.sync("b", [respelled, assistant("Again.")], user="ann", keep_replaced_as="old") == 2
        caller.redact("c", 1, copies=True)
        caller.redact("c", 2)
        caller.compact("c")
        assert caller.rewind("c", 3) == 3
        assert said(caller, "old")[0] == user("[redacted]")
        assert caller.delete("old")
        assert caller.delete_user("ann") == 3
        caller.set_policy(own_policy := Policy(threshold=30, timezone="Europe/Oslo"))
        assert caller.get_policy() == own_policy
        caller.append("left", chat(1))
        assert caller.delete_tenant() == 1
        assert reads(own) == before, "nothing shows before the commit"
        caller.rollback()
        assert reads(caller) == before, "the client remembers nothing that was rolled back"

        with pytest.raises(ConversationExists):
            caller.fork("c", "c")
        caller.append("c", ODD)
        caller.commit()
        assert said(own, "c") == [*history, ODD]
    assert faults(database_url) == []
    assert caplog.records == []


def test_every_method_that_reaches_postgres_takes_a_connection(tf, database_url):
    for client in (Turnfold, AsyncTurnfold):
        methods = {name: each for name, each in vars(client).items() if callable(each) and name[0] != "_"}
        without = {
            name for name, each in methods.items() if "connection" not in inspect.signature(each).parameters
        }
        assert without == {"tenant", "wait", "close"}
    tf.append("c", chat(2))
    with psycopg.connect(database_url) as connection:
        replace_tail(tf, "c", assistant("Again."), after=1, last_seq=2, connection=connection)
        tf.set_limits("default", Limits(endpoint="own"), connection=connection)
        assert tf.history("c", connection=connection)[1].message == assistant("Again.")
        assert tf.limits(connection=connection).endpoint == "own"
        connection.rollback()
    assert (said(tf, "c"), tf.limits()) == (chat(2), Limits())


def test_a_caught_error_leaves_djangos_atomic_block_and_its_hooks_whole(tf, sql, database_url, monkeypatch):
    sql("CREATE TABLE charges (amount integer)")
    tf.append("c", chat(1), key="k")
    atomic, ran = django.db.transaction.atomic, []
    with closing(django_connection(database_url)) as connection:
        monkeypatch.setattr(django.db.transaction, "connections", {"default": connection})
        with atomic():
            connection.cursor().execute("INSERT INTO charges VALUES (5)")
            connection.on_commit(lambda: ran.append("outer"))
            with pytest.raises(KeyConflict):
                tf.append("c", user("Other."), key="k", connection=connection)
            with pytest.raises(KeyConflict), atomic():
                connection.on_commit(lambda: ran.append("inner"))
                tf.append("c", user("Undone."), connection=connection)
                tf.append("c", user("Other."), key="k", connection=connection)
            tf.append("c", user("Kept."), connection=connection)
    assert (sql("SELECT * FROM charges"), ran) == ([(5,)], ["outer"])
    assert said(tf, "c") == [*chat(1), user("Kept.")]


def test_an_edit_wakes_a_worker_only_after_the_commit(callers, tf, eventually):
    def queued():
        return {split_key(key) for key in Broker(tf.settings).waiting(100)}

    for caller in callers.values():
        for id in ("undone", "kept"):
            caller.append(id, chat(2))
        caller.commit()
        caller.compact("undone")
        caller.rollback()
        caller.compact("kept")
        caller.sync("synced", chat(21))
    # Each client publishes in order, so these come after any that were sent too early.
    for name in ("django", "asyncpg"):
        callers[name].outside().append("marker", chat(21))
    markers = {("django", "marker"), ("asyncpg", "marker")}
    eventually(lambda: markers <= queued())
    assert queued() == markers
    for caller in callers.values():
        caller.commit()
    eventually(lambda: queued() == markers | {(name, id) for name in callers for id in ("kept", "synced")})


def test_an_edit_in_a_transaction_waits_for_another_transaction(tf, database_url, sql, eventually):
    tf.append("c", chat(3))
    with (
        psycopg.connect(database_url) as holder,
        psycopg.connect(database_url) as waiter,
        ThreadPoolExecutor() as threads,
    ):
        tf.append("mine", chat(1), connection=waiter)
        tf.append("c", chat(1), connection=holder)
        rewound = threads.submit(tf.rewind, "c", 1, connection=waiter)
        tries = set()
        eventually(lambda: tries.update(sql(WAITING.replace("1", "query_start"))) or len(tries) > 1)
        holder.commit()
        assert rewound.result() == 1
    assert (said(tf, "c"), said(tf, "mine")) == (chat(1), chat(1))


def test_a_conflict_keeps_the_type_that_the_callers_retry_loop_knows(tf, database_url):
    tf.append("c", chat(1))
    (djangos := django_connection(database_url, isolation_level=3)).set_autocommit(False)
    for connection, error in [
        (djangos, django.db.OperationalError),
        (engine(database_url, isolation_level="REPEATABLE READ").connect(), sa.exc.OperationalError),
    ]:
        with closing(connection):
            tf.history("c", connection=connection)
            tf.append("c", chat(1))
            with pytest.raises(error, match="serialize") as raised:
                tf.append("c", user("private words"), connection=connection)
            assert "private words" not in str(raised.value)


def test_a_connection_outside_a_transaction_commits_at_once(tf, database_url):
    for number, connection in enumerate(
        [
            django_connection(database_url),
            psycopg.connect(database_url, autocommit=True),
            engine(database_url, "psycopg2", isolation_level="AUTOCOMMIT").connect(),
        ],
        1,
    ):
        with closing(connection):
            tf.append("c", chat(1), key=str(number), connection=connection)
            with pytest.raises(KeyConflict):
                tf.append("c", chat(2), key=str(number), connection=connection)
            assert len(tf.history("c")) == len(tf.history("c", connection=connection)) == number


def test_the_savepoint_costs_psycopg_no_round_trip(tf, database_url, tmp_path):
    with psycopg.connect(database_url) as connection, open(tmp_path / "trace", "w") as trace:
        connection.execute("SELECT")
        connection.pgconn.trace(trace.fileno())
        connection.pgconn.set_trace_flags(psycopg.pq.Trace.SUPPRESS_TIMESTAMPS)
        tf.append("c", chat(1), connection=connection)
        connection.pgconn.untrace()
    directions = "".join(line[0] for line in (tmp_path / "trace").read_text().splitlines())
    assert directions.strip("F").strip("B") == "", "all is sent before anything is read"


def test_a_connection_of_the_wrong_kind_is_refused(tf, database_url):
    for connection, words in [
        (object(), "of type object"),
        (engine(database_url), "of type Engine"),
        (AsyncSession(), "of type AsyncSession"),
        (django_connection(database_url, "dummy"), "Postgres"),
    ]:
        with pytest.raises(InvalidMessage, match=words):
            tf.history("c", connection=connection)
    with pytest.raises(InvalidMessage, match="sync_to_async"):
        asyncio.run(AsyncTurnfold(database_url).history("c", connection=django_connection(database_url)))
