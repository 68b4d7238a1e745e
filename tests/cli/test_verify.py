import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg

from tests.support.chats import chat as turns
from tests.support.rows import planted
from turnfold import Policy, Selection
from turnfold.errors import UnknownTurn
from turnfold.models.index import user_memory
from turnfold.settings import Settings
from turnfold.storage import batches
from turnfold.storage.database import Database
from turnfold.storage.invariants import CONVERSATION_TABLES
from turnfold.storage.verify import verify_batch
from turnfold.tenants import MARK, Tenant

C, T, S, F = (f"turnfold.{name}" for name in ("conversations", "turns", "summaries", "facts"))
CORRUPTIONS = [
    (f"DELETE FROM {T} WHERE seq = 8", "turns", "turn 8 is missing"),
    (f"DELETE FROM {T} WHERE seq = 1", "turns", "turn 1 is missing"),
    (f"DELETE FROM {T} WHERE seq = 47", "turns", "the turns end at 46"),
    (f"DELETE FROM {T}", "turns", "the turns end at 0"),
    (f"UPDATE {C} SET last_user_seq = 3", "counters", "last_user_seq is 3"),
    (f"UPDATE {C} SET leading_turns = 0", "counters", "leading_turns is 0"),
    (f"UPDATE {C} SET running_tokens = running_tokens + 1", "counters", "running_tokens is"),
    (f"UPDATE {T} SET tokens = tokens + 1 WHERE seq = 5", "counters", "turn 5 adds"),
    (f"UPDATE {C} SET last_summary = 2", "counters", "past last_summary"),
    (f"UPDATE {C} SET settled_seq = 1", "counters", "the thresholds count from turn 1"),
    (f"UPDATE {C} SET settled_tokens = 1", "counters", "and token 1,"),
    (f"UPDATE {C} SET summary = 2", "chain", "summary is 2, but the newest of its generation is 3"),
    (f"UPDATE {C} SET summary = NULL", "chain", "summary is unset"),
    (f"DELETE FROM {S} WHERE number = 3", "chain", "summary is 3"),
    (f"DELETE FROM {S} WHERE number = 2", "chain", "summary 3 follows 1"),
    (f"UPDATE {S} SET parent = 1 WHERE number = 3", "chain", "its parent is 1"),
    (f"UPDATE {S} SET parent = NULL WHERE number = 2", "chain", "its parent is unset"),
    (f"UPDATE {S} SET generation = 4 WHERE number = 1", "chain", "has not begun"),
    (f"UPDATE {S} SET generation = -1 WHERE number = 1", "chain", "not of its chain"),
    (f"UPDATE {C} SET draft_summary = 2", "chain", "draft_summary is 2"),
    (f"UPDATE {C} SET draft_generation = 0", "chain", "not newer"),
    (f"UPDATE {S} SET first_seq = first_seq + 1 WHERE number = 2", "coverage", "summary 2 took turns"),
    (f"UPDATE {S} SET first_seq = 2 WHERE number = 1", "coverage", "summary 1 took turns 2"),
    (f"UPDATE {S} SET last_seq = last_seq - 1 WHERE number = 3", "coverage", "summary 3 took turns"),
    (f"UPDATE {S} SET reach = 99 WHERE number = 3", "coverage", "reach 99"),
    (f"UPDATE {S} SET resume_seq = 2 WHERE number = 3", "coverage", "resume_seq 2"),
    (f"UPDATE {S} SET text = NULL WHERE number = 3", "coverage", "has no text"),
    (f"UPDATE {S} SET held = '{{}}'", "coverage", "the pinned turn 1"),
    (f"UPDATE {F} SET seq = 99 WHERE seq = 3", "facts", "past the last"),
    (f"UPDATE {F} SET summary = 9", "facts", "its chain does not have"),
    (f"UPDATE {T} SET redacted = true WHERE seq = 3", "facts", "redacted turn 3"),
    ("SELECT turnfold.unindex_after('a', 5)", "index", "ends at turn 5, but"),
    ("UPDATE turnfold.index_outlines SET records = records || records", "index", "past the last"),
    ("UPDATE turnfold.index_outlines SET page = 1", "index", "lacks some"),
    ("UPDATE turnfold.index_batches SET entries = entries || int8send(400)", "index", "index_batches holds"),
    (
        "INSERT INTO turnfold.index_postings VALUES ('a', 'term', 0, int4send(400))",
        "index",
        "index_postings holds",
    ),
    (f"UPDATE {C} SET due_at = now()", "schedule", "never find it"),
    (f"UPDATE {C} SET parked = true", "schedule", "never find it"),
    (f"UPDATE {C} SET lease = gen_random_uuid()", "schedule", "lease has no end"),
    (f"UPDATE {C} SET policy = 'gone'", "schedule", "policy is not stored"),
    *((f"DELETE FROM {C}", "orphans", f"{name} has rows") for name in ("turns", "summaries", "facts")),
    *((f"DELETE FROM {C}", "orphans", f"index_{name} has rows") for name in ("outlines", "batches")),
    ("INSERT INTO turnfold.index_postings VALUES ('z', 'term', 0, int4send(4))", "orphans", "index_postings"),
]


def test_each_broken_invariant_is_found(tf, fold, start_worker, database_url, cli):
    worker = start_worker()
    tf.append("a", {"role": "system", "content": "Be brief."})
    fold("a", 3)
    worker.kill()
    assert cli("verify") == "Checked 1 conversation, 47 turns and 3 summaries: no faults.\n"

    with psycopg.connect(database_url) as connection:
        for corruption, check, words in CORRUPTIONS:
            connection.execute(corruption)
            faults = verify_batch(connection, batches.Batch("", None), 30).faults
            assert any(f.check == check and words in f.detail for f in faults), (corruption, faults)
            connection.rollback()


def test_damage_to_tenants_forks_and_details_is_found_and_named_without_keys(tf, database_url, sql, cli):
    key = Tenant("acme").key
    for client in (tf, tf.tenant("acme")):
        client.set_policy(Policy("own" if client is not tf else "shared"))
        client.append(
            "a", turns(3), user="ada", metadata={"n": 1}, policy="own" if client is not tf else None
        )
        client.fork("a", "b", 2)
    assert (
        cli("verify", "--tenant", "acme") == "Checked 2 conversations, 5 turns and 0 summaries: no faults.\n"
    )

    ours = f"WHERE id = '{key('a')}'"
    damage = [
        (f"UPDATE {C} SET user_id = 'ada' {ours}", "tenants", "its user belongs to another tenant"),
        (f"UPDATE {C} SET user_id = '{key('ada')}' WHERE id = 'a'", "tenants", "belongs to another tenant"),
        (f"UPDATE {C} SET user_id = '{MARK * 2}ada' WHERE id = 'a'", "tenants", "no erasure can reach"),
        (f"INSERT INTO {C} (id) VALUES ('{MARK}acme')", "tenants", "no tenant's client"),
        (f"INSERT INTO {C} (id) VALUES ('{MARK}default{MARK}a')", "tenants", "no tenant's client"),
        (f"UPDATE {C} SET policy = '{key('own')}' WHERE id = 'a'", "tenants", "may lead to another tenant's"),
        (f"UPDATE {C} SET policy = 'own' WHERE id = 'a'", "schedule", "policy is not stored"),
        (f"UPDATE {C} SET user_id = NULL; {planted(user_memory, 'a')}", "tenants", "it has no user"),
        (f"UPDATE {C} SET family = (SELECT family FROM {C} {ours})", "forks", "several tenants"),
        (f"UPDATE {T} SET id = (SELECT id FROM {T} LIMIT 1)", "forks", "turns 1 and 3 have the same id"),
        (f"UPDATE {C} SET listed_at = now() - interval '1 day'", "details", "listed at another time"),
        (f"UPDATE {C} SET metadata = '[]'", "details", "its metadata"),
        (f"UPDATE {T} SET metadata = '7' WHERE seq = 2", "details", "the metadata of turn 2"),
        (f"UPDATE {C} SET corrections = '[{{}}]'", "details", "cannot be read"),
        *(
            (planted(table, key("gone")), "orphans", f"{table.name} has rows")
            for table in CONVERSATION_TABLES
            if not table.foreign_keys
        ),
    ]
    with psycopg.connect(database_url) as connection:
        for corruption, check, words in damage:
            connection.execute(corruption)
            faults = verify_batch(connection, batches.Batch("", None), 30).faults
            assert any(f.check == check and words in f.detail for f in faults), (corruption, faults)
            connection.rollback()

    sql(damage[0][0])
    assert cli("verify", code=1).startswith("a (tenant acme): tenants: its user belongs to another tenant\n")
    [fault] = cli("verify", "a", "--tenant", "acme", "--json", code=1)["faults"]
    assert (fault["tenant"], fault["conversation"]) == ("acme", "a")
    assert "no faults" in cli("verify", "a")
    assert "2 conversations" in cli("verify", "--tenant", "default")


def test_a_rebuild_erases_what_is_left_of_a_conversation_in_any_table(sql, cli):
    for table in CONVERSATION_TABLES:
        sql(planted(table, "gone"))
    cli("rebuild", "--faulty")
    [fault] = cli("verify", "--json", code=1)["faults"]
    assert fault["detail"].startswith("turns has rows")


def test_a_rebuild_repairs_all_that_can_be_derived_from_the_turns(tf, fold, start_worker, sql, cli):
    start_worker()
    # A policy is not derived, and a turn that is only marked as redacted still holds its text.
    kept = [each for each, check, _ in CORRUPTIONS if check not in ("turns", "orphans")]
    derived = [each for each in kept if "policy" not in each and "redacted" not in each]
    ids = [f"c{number}" for number in range(len(derived))]
    for id in ids:
        tf.append(id, {"role": "system", "content": "Be brief."})
        fold(id, 3)
    for id, corruption in zip(ids, derived, strict=True):
        if corruption.startswith(("UPDATE", "DELETE")):
            owner = "id" if C in corruption else "conversation_id"
            corruption += f" {'AND' if 'WHERE' in corruption else 'WHERE'} {owner} = 'a'"
        sql(corruption.replace("'a'", f"'{id}'"))

    assert f"Rebuilding {len(ids)} conversations." in cli("rebuild", "--faulty")
    for id in ids:
        tf.wait(id)
    cli("prune")
    assert cli("verify", "--json")["faults"] == []
    assert all(tf.search(id, "ZX-7005")[0].seq == 5 for id in ids)


def test_the_index_alone_is_rebuilt_with_no_model_call(tf, fold, start_worker, model, sql, cli):
    start_worker()
    fold("a", 2)
    before = tf.context("a", query="ZX-7005")
    sql("DELETE FROM turnfold.index_batches; DELETE FROM turnfold.index_outlines")
    assert cli("rebuild", "--index", "a") == "Rebuilding the index of 1 conversation.\n"
    tf.wait("a")
    assert before.report.recalled
    assert (tf.context("a", query="ZX-7005").messages, len(model.requests)) == (before.messages, 2)


def test_a_fault_is_named_with_an_inert_id_and_fails_the_command(chat, sql, cli):
    chat("good", 4)
    chat("bad\x1b[2J", 4)
    sql("DELETE FROM turnfold.turns WHERE conversation_id <> 'good' AND seq = 2")

    assert cli("verify", code=1).splitlines() == [
        r"bad\x1b[2J: turns: turn 2 is missing; the next is 3",
        "Checked 2 conversations, 7 turns and 0 summaries: 1 fault in 1 conversation.",
    ]
    assert [f["conversation"] for f in cli("verify", "--json", code=1)["faults"]] == ["bad\x1b[2J"]
    assert "1 conversation, 4 turns" in cli("verify", "good", "good")
    assert "there is no conversation 'goo'" in cli("verify", "goo", code=1)


def test_orphans_are_found_before_between_and_after_the_batches(sql, cli):
    sql("SELECT turnfold.append('c' || n, %s) FROM generate_series(100, 549) n", ['{"role": "user"}'])
    gone = ["c100", "c300", "c301", "c549"]
    sql("DELETE FROM turnfold.conversations WHERE id = ANY (%s)", [gone])

    found = cli("verify", "--json", code=1)
    assert (found["conversations"], found["turns"]) == (446, 450)
    assert [fault["conversation"] for fault in found["faults"]] == gone
    assert "c300: orphans" in cli("verify", "c300", code=1)


def test_long_conversations_make_batches_shorter(chat, database_url, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_TURNS", 10)
    for id, count in {"a": 12, "b": 4, "c": 8, "d": 1}.items():
        chat(id, count)
    with closing(Database(Settings(database_url=database_url))) as database:
        assert [batch.last for batch in batches.batches(database)] == ["a", "c", None]


def test_writers_edits_rebuilds_and_prunes_cause_no_false_alarm(tf, start_worker, cli):
    small = {"threshold": 6, "keep": 2}
    policies = [
        Policy("summaries", **small),
        Policy("drops", steps=["clear_tool_results", "drop_oldest"], **small),
        Policy("auto", selection=Selection("auto", max_trim_loss_ratio=0.9), token_threshold=300),
        Policy("nothing", steps=[], **small),
    ]
    for policy in policies:
        tf.set_policy(policy)
    start_worker(TURNFOLD_MODEL_WINDOW=2048)
    stop, progress = threading.Event(), threading.Semaphore(0)
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}

    def write():
        chance = random.Random(1)
        while not stop.is_set():
            id, roll = chance.choice("abcd"), chance.random()
            turns = [
                {"role": "user", "content": f"My code is AB-{chance.randrange(9999)}."},
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "c", "content": "A row. " * chance.choice([1, 40, 40, 700])},
                {"role": "assistant", "content": "Here it is."},
            ]
            policy = chance.choice(policies).name if roll > 0.7 else None
            last = tf.append(id, turns, pinned=roll > 0.95, policy=policy)
            if roll < 0.15:
                tf.rewind(id, max(0, last - chance.randrange(16)))
            elif roll < 0.2:
                with suppress(UnknownTurn):
                    tf.redact(id, chance.randint(1, last))
            elif roll < 0.23:
                tf.delete(id)
            elif roll > 0.7:
                tf.wait(id)
                progress.release()

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            summaries = []
            for round in range(20):
                assert progress.acquire(timeout=30)
                summaries.append(cli("verify", "--json")["summaries"])
                if round % 10 == 5:
                    cli("rebuild", "--all")
                elif round % 2:
                    cli("prune", "--keep", "2")
        finally:
            stop.set()
        writer.result()
    assert len(set(summaries)) > 2
