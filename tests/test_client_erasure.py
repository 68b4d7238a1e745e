"""`delete_user` and `delete_tenant`, also against folds, index writes and forks in flight."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import psycopg
import pytest

from tests.support.branches import WAITING
from tests.support.chats import chat, user
from tests.support.rows import planted
from turnfold import AsyncTurnfold, InvalidMessage, Policy, StorageUnavailable, Turnfold
from turnfold.operations import erasure as programs
from turnfold.recall.postings import encode
from turnfold.storage import api_keys, erasure, limits, prune
from turnfold.storage.batches import Batch
from turnfold.storage.invariants import CONVERSATION_TABLES
from turnfold.tenants import MARK, Tenant

# Every other table must hold something of the tenant in `filled`, and nothing once it is erased.
NOT_A_TENANTS = {"alembic_version", "endpoints", "pool", "recent_calls", "workers"}
OF_THE_WHOLE_TENANT = {"api_keys", "call_counts", "policies", "quota_waits", "tenant_limits", "usage"}
OUTLIVES_ERASURE = {"usage"}


def tables(sql):
    return {name for (name,) in sql("SELECT tablename FROM pg_tables WHERE schemaname = 'turnfold'")}


def mentioning(sql, word):
    counts = (f"SELECT '{name}' FROM turnfold.{name} t WHERE t::text ILIKE %(word)s" for name in tables(sql))
    return {name for (name,) in sql(" UNION ".join(counts), {"word": f"%{word}%"})}


def ids(client):
    return sorted(each.id for each in client.conversations())


@pytest.fixture
def filled(tf, sql, start_worker, eventually):
    """A tenant with a row in every table. Each of its four folded conversations has a user of that name."""
    worker, zebra = start_worker(), tf.tenant("zebra")
    zebra.set_policy(Policy("own"))
    tf.run(limits.store("zebra", limits.Limits(calls_per_minute=100)))
    tf.run(api_keys.create(Tenant("zebra")))
    names = ("deleted", "pruned", "erased", "last")
    for name in names:
        zebra.append(name, [user("My order number is ZX-7001."), *chat(29, 2)], user=name, policy="own")
    for name in names:
        zebra.wait(name)
    eventually(lambda: "usage" in mentioning(sql, "zebra"))
    worker.kill()
    zebra.fork("erased", "erased-fork")
    sql("INSERT INTO turnfold.quota_waits VALUES ('default', 'zebra', now())")
    sql(
        ";".join(planted(table, Tenant("zebra").key(name)) for table in CONVERSATION_TABLES for name in names)
    )
    return zebra


def test_no_way_of_erasing_leaves_a_row_in_any_table(tf, filled, sql):
    of_a_tenant = tables(sql) - NOT_A_TENANTS
    assert mentioning(sql, "zebra") == of_a_tenant, "Fill the new table, and have it erased."
    of_a_conversation = mentioning(sql, f"{MARK}last")
    assert of_a_conversation == of_a_tenant - OF_THE_WHOLE_TENANT
    pruned = Tenant("zebra").key("pruned")
    tf.append("erased", chat(2), user="erased")

    assert mentioning(sql, f"{MARK}deleted") == mentioning(sql, pruned) == of_a_conversation
    assert filled.delete("deleted")
    assert tf.run(prune.idle_conversations(Batch(pruned, pruned), tf.run(prune.cutoff(0)), dry_run=False))[0]
    assert (filled.delete_user("erased"), filled.delete_user("erased")) == (2, 0)
    for name in ("deleted", "pruned", "erased"):
        assert mentioning(sql, MARK + name) == set()
    assert mentioning(sql, f"{MARK}last") == of_a_conversation

    assert filled.delete_tenant() == 1
    assert mentioning(sql, "zebra") == OUTLIVES_ERASURE
    assert mentioning(sql, "ZX-7001") == set()
    assert (ids(tf), tf.get_policy()) == (["erased"], Policy())


def test_only_the_named_tenant_goes_and_the_default_one_must_be_named(tf, database_url):
    odd = ["\x01", f"{MARK}a{MARK}c", " c", "c", "\U0010ffff"]
    tenants = {name: tf.tenant(name) for name in ("default", "a", "a b", "ab")}
    for client in tenants.values():
        client.set_policy(Policy("own"))
        for id in odd:
            client.append(id, chat(1), user=f"{MARK}a{MARK}u")
    with pytest.raises(InvalidMessage, match="not confined"):
        tf.delete_tenant()
    for bad in (None, "", 7, "a\0"):
        for method in (tf.delete_user, tf.export_user):
            with pytest.raises(InvalidMessage, match="the user"):
                method(bad)

    async def erase():
        async with AsyncTurnfold(database_url) as client:
            with pytest.raises(InvalidMessage, match="not confined"):
                await client.delete_tenant()
            exported = await client.tenant("ab").export_user(f"{MARK}a{MARK}u")
            gone = await client.tenant("a").delete_tenant(), await client.tenant("a").delete_user("u")
            return len(exported["conversations"]), *gone

    assert (tf.delete_user("u"), tenants["a"].delete_user("u")) == (0, 0)
    assert asyncio.run(erase()) == (5, 5, 0)
    assert tenants["default"].delete_tenant() == 5
    assert [len(ids(client)) for client in tenants.values()] == [0, 0, 5, 5]
    assert tf.get_policy("own") == Policy("own")


def test_a_tenant_that_is_named_by_an_enum_is_erased_alone(tf):
    Tenants = Enum("Tenants", {"ACME": "ACME"}, type=str)  # it prints as Tenants.ACME, past GLOBEX
    for name in ("ACME", "GLOBEX"):
        tf.tenant(name).append("c", chat(1))
    assert tf.tenant(Tenants.ACME).delete_tenant() == 1
    assert ids(tf.tenant("GLOBEX")) == ["c"]


@pytest.mark.parametrize("whose", ["user", "tenant"])
def test_erasure_goes_in_bounded_batches_and_resumes_after_a_held_conversation(
    tf, database_url, monkeypatch, whose
):
    monkeypatch.setattr(erasure, "BATCH_CONVERSATIONS", 4)
    monkeypatch.setattr(erasure, "BATCH_TURNS", 10)
    acme, batches = tf.tenant("acme"), []
    acme.set_policy(Policy("own"))
    for number, size in enumerate([6, 6, 6, 1, 1, 1, 1, 1, 1]):
        acme.append(f"c{number}", chat(size), user="ada", policy="own")

    def watched(client):
        operations = client.tenant("acme").operations
        program = (
            programs.delete_user(operations, "ada") if whose == "user" else programs.delete_tenant(operations)
        )
        rows = None
        try:
            while True:
                step, before = program.send(rows), acme.conversations()
                rows = yield step
                left = ids(acme)
                batches.append([each.last_seq for each in before if each.id not in left])
        except StopIteration as stop:
            return stop.value

    with psycopg.connect(database_url) as held, Turnfold(database_url, statement_seconds=0.5) as hasty:
        acme.append("c8", chat(1), connection=held)
        with pytest.raises(StorageUnavailable, match="stayed locked"):
            hasty.run(watched(hasty))
        left = ids(acme)
        assert "c8" in left
        assert acme.context("c8").messages == chat(1)  # its policy is still there
    assert tf.run(watched(tf)) == len(left) < 9
    assert ids(acme) == []
    assert all(len(sizes) <= 4 and sum(sizes) - max(sizes, default=0) < 10 for sizes in batches)
    assert max(map(len, batches)) > 1


def test_erasure_wins_against_a_running_fold(tf, start_worker, model, sql, eventually):
    zebra, gate = tf.tenant("zebra"), model.hold()
    worker = start_worker()
    zebra.append("c", chat(30), user="ada")
    gate.wait()
    assert zebra.delete_user("ada") == 1
    gate.release()
    eventually(lambda: [event["outcome"] for event in worker.events("fold")].count("discarded"))
    assert mentioning(sql, "zebra") <= OUTLIVES_ERASURE


@pytest.mark.parametrize("whose", ["user", "tenant"])
def test_erasure_takes_the_fork_and_the_index_write_that_it_waited_for(
    tf, database_url, sql, eventually, whose
):
    zebra, key = tf.tenant("zebra"), Tenant("zebra").key("m")
    zebra.append("m", chat(4), user="ada")
    [(lease,)] = sql("UPDATE turnfold.conversations SET lease = gen_random_uuid() RETURNING lease")
    with psycopg.connect(database_url) as other, ThreadPoolExecutor(1) as threads:
        other.execute(
            "SELECT turnfold.index_write(%s, %s, 1, %s, %s)", (key, lease, *encode(zebra.history("m")))
        )
        zebra.fork("m", "a", connection=other)  # its key comes before the source's
        erased = threads.submit(
            zebra.delete_tenant if whose == "tenant" else lambda: zebra.delete_user("ada")
        )
        eventually(lambda: sql(WAITING))
        other.commit()
        assert erased.result() == 2
    assert mentioning(sql, "zebra") == set()


def test_an_id_that_another_user_has_taken_meanwhile_stays(tf):
    tf.append("c", chat(2), user="ada")

    def overtaken():
        program = programs.delete_user(tf.operations, "ada")
        rows = yield next(program)
        tf.delete("c")
        tf.append("c", chat(1), user="bob")
        try:
            while True:
                rows = yield program.send(rows)
        except StopIteration as stop:
            return stop.value

    assert tf.run(overtaken()) == 0
    assert tf.conversation("c").user == "bob"


def test_erasure_joins_the_callers_transaction_and_clears_the_clients_memory(tf, database_url):
    tf.append("c", [user(f"My code is AB-{n}. It opens the gate.") for n in range(40)], user="ada")
    tf.context("c", max_tokens=200)
    remembered = tf.operations._results._results, tf.operations._reads._reads
    assert all(remembered)
    with psycopg.connect(database_url) as connection:
        assert tf.delete_user("ada", connection=connection) == 1
        connection.rollback()
        assert ids(tf) == ["c"]
        assert tf.delete_user("ada", connection=connection) == 1
    assert ids(tf) == []
    assert not any(remembered)
