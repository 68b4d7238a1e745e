from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import redis
from click.testing import CliRunner

from tests.support import eventually
from tests.support.model import Reply
from turnfold.cli.main import main

NEW = "The user listed order numbers, as the new model tells it."


def long_chat(tf, id, count):
    """Several windows of a small model, so that a rebuild goes in pieces."""
    filler = "The crates were counted and stacked by the door. " * 10
    for n in range(1, count + 1):
        role = "user" if n % 2 else "assistant"
        tf.append(id, {"role": role, "content": f"My order number for crate {n} is ZX-{7000 + n}. {filler}"})
    tf.compact(id)
    tf.wait(id)


@pytest.fixture
def rebuilding(tf, model, start_worker, cli):
    """A rebuild that has stored its first piece, and waits for the model in its second."""
    start_worker(TURNFOLD_MODEL_WINDOW=3000)
    long_chat(tf, "a", 60)
    before = tf.context("a")
    model.script = lambda request: NEW
    model.queue(NEW)
    gate = model.hold(NEW)
    assert cli("rebuild", "a").startswith("Rebuilding 1 conversation.\n")
    gate.wait()
    return before, gate


def test_readers_keep_the_old_summary_until_the_new_chain_has_caught_up(rebuilding, tf, chat, cli, sql):
    before, gate = rebuilding
    assert sql("SELECT text FROM turnfold.summaries WHERE generation = 1") == [(NEW,)]
    assert tf.context("a").messages == before.messages
    assert cli("status", "--json")["backlog"]["rebuilding"] == 1

    chat("a", 4)
    cli("prune", "--keep", 1)
    assert [each["state"] for each in cli("show", "a", "--json")["summaries"]] == ["current", "draft"]
    assert tf.context("a").messages[:-4] == before.messages
    cli("verify")

    gate.release()
    while not (context := tf.context("a")).summary.startswith(NEW):
        assert context.summary == before.summary
    assert context.summarized_through >= before.summarized_through
    assert "ZX-70" in context.summary
    cli("verify")


def test_a_rewind_during_a_rebuild_reaches_both_chains(rebuilding, tf, cli, sql):
    _, gate = rebuilding
    tf.rewind("a", 40)
    assert tf.context("a").summarized_through <= 40
    cli("verify")
    gate.release()
    tf.wait("a")

    context = tf.context("a")
    assert context.summary.startswith(NEW)
    assert (context.summarized_through, context.report.left_out) == (30, [])
    assert sql("SELECT 1 FROM turnfold.facts WHERE seq > 40") == []
    cli("verify")


def test_a_turn_redacted_during_a_rebuild_is_in_neither_chain(rebuilding, tf, model, cli, sql):
    _, gate = rebuilding
    held = """SELECT 1 FROM turnfold.summaries s WHERE s::text ~ 'ZX-7003'
        UNION SELECT 1 FROM turnfold.facts WHERE text ~ 'ZX-7003'"""
    assert sql(held)
    calls = len(model.requests)
    tf.redact("a", 3)
    assert not sql(held)
    gate.release()
    tf.wait("a")

    assert tf.context("a").summarized_through == 50
    assert not sql(held)
    assert not any("ZX-7003" in request.text for request in model.requests[calls:])
    cli("verify")


def test_a_second_rebuild_starts_over_and_prune_removes_both_old_chains(rebuilding, tf, cli, sql):
    _, gate = rebuilding
    cli("rebuild", "a")
    gate.release()
    tf.wait("a")
    after = tf.context("a")

    assert cli("prune", "--keep", 100, "--json")["facts"] > 0
    assert sql("SELECT generation FROM turnfold.summaries UNION SELECT generation FROM turnfold.facts") == [
        (2,)
    ]
    assert tf.context("a").messages == after.messages
    cli("verify")


def test_rebuilding_all_publishes_nothing_and_takes_the_newest_first(
    tf, chat, fold, start_worker, cli, sql, redis_url
):
    worker = start_worker()
    for id in "bca":
        fold(id)
    chat("short", 2)
    worker.stop()

    assert "Would rebuild 3 conversations: about 36 turns" in cli("rebuild", "--all", "--dry-run")
    assert "no conversation 'x'" in cli("rebuild", "a", "x", code=1)
    assert "short has no summary" in cli("rebuild", "short")
    assert cli("status", "--json")["backlog"]["due"] == 0

    with redis.Redis.from_url(redis_url) as queue:
        queue.delete("turnfold")
        printed = cli("rebuild", "--all", TURNFOLD_REDIS_URL=redis_url)
        assert queue.llen("turnfold") == 0
    assert printed == "Rebuilding 3 conversations.\nNo worker is running: start `turnfold worker`.\n"
    order = sql("SELECT id FROM turnfold.conversations WHERE sweep_at IS NOT NULL ORDER BY sweep_at")
    assert order == [("a",), ("c",), ("b",)]


@pytest.mark.parametrize("command", ["rebuild", "retry"])
def test_ids_or_all_must_be_given_but_not_both(command):
    assert CliRunner().invoke(main, [command]).exit_code == 2
    assert CliRunner().invoke(main, [command, "a", "--all"]).exit_code == 2


def test_a_parked_conversation_is_folded_after_a_retry(tf, chat, model, start_worker, cli):
    model.script = lambda request: Reply(text="")
    start_worker(TURNFOLD_MAX_ATTEMPTS=1)
    for id in "abc":
        chat(id, 22)
    chat("fine", 2)
    eventually(lambda: cli("status", "--json")["backlog"]["parked"] == 3)
    model.script = None

    assert cli("retry", "a", "fine") == "fine has no failed fold.\nRetrying 1 conversation.\n"
    tf.wait("a")
    assert [tf.context(id).summarized_through for id in "abc"] == [12, 0, 0]
    assert cli("retry", "--all") == "Retrying 2 conversations.\n"
    tf.wait("b")
    tf.wait("c")
    assert cli("status", "--json")["errors"] == []


def test_a_retry_ends_the_pause_after_an_empty_account(tf, chat, model, start_worker, cli):
    model.queue(Reply.error(429, code="insufficient_quota"))
    start_worker(TURNFOLD_RETRY_SECONDS=600)
    chat("a", 22)
    eventually(lambda: cli("status", "--json")["errors"])
    cli("retry", "--all")
    tf.wait("a", timeout=20)
    assert tf.context("a").summarized_through == 12


def test_a_busy_conversation_is_waited_for_without_holding_up_the_others(chat, cli, sql, database_url):
    for id in "ab":
        chat(id, 22)
    sql("UPDATE turnfold.conversations SET parked = true, failed_at = now()")
    with ThreadPoolExecutor(1) as pool, psycopg.connect(database_url) as writer:
        writer.execute("SELECT turnfold.append('b', %s)", ['{"role": "user"}'])
        retry = pool.submit(cli, "retry", "--all")
        eventually(lambda: sql("SELECT id FROM turnfold.conversations WHERE parked") == [("b",)])
        assert chat("a", 1) == 23
        writer.commit()
        assert retry.result().startswith("Retrying 2 conversations.")
