"""Folds of conversations that have gone quiet. To let time pass, the tests move their times back."""

from dataclasses import replace

import pytest

from tests.support.chats import assistant, call, chat, result, user, words
from tests.support.model import Reply
from turnfold import Policy
from turnfold.storage import quiet
from turnfold.storage.batches import Batch
from turnfold.storage.verify import verify

QUIET = Policy.cached("default", quiet_tokens=1000, summary_tokens=100, facts_tokens=100)
LONG = chat(12, size=100)


@pytest.fixture(autouse=True)
def _policy(tf):
    tf.set_policy(QUIET)


@pytest.fixture
def pause(sql):
    def go_back(minutes):
        back = f"interval '{minutes} minutes'"
        moved = f"updated_at = updated_at - {back}, quiet_at = quiet_at - {back}"
        sql(f"UPDATE turnfold.conversations SET {moved}")

    return go_back


def test_a_worker_folds_a_quiet_conversation_by_itself_and_leaves_the_others(
    tf, db, start_worker, model, count, eventually
):
    tf.set_policy(replace(QUIET, quiet_seconds=1))
    tf.set_policy(Policy("usual"))
    db.append("long", LONG)
    tf.append("short", chat(30))
    tf.append("usual", LONG, policy="usual")
    before = tf.context("long").tokens
    start_worker()
    eventually(lambda: count("summary IS NOT NULL"))
    assert tf.context("long").tokens < min(before / 2, 700)
    assert (count("quiet_at IS NOT NULL OR due_at IS NOT NULL"), len(model.requests)) == (0, 1)
    assert [fault for found in verify(tf.settings, [Batch("", None)]) for fault in found.faults] == []


def test_an_append_puts_the_fold_off_and_wait_does_not_wait_for_it(tf, pause, count, sql):
    tf.append("c", LONG)
    pause(20)
    armed = sql("SELECT quiet_at FROM turnfold.conversations")
    tf.append("c", user("Still here."))
    assert sql("SELECT quiet_at FROM turnfold.conversations") == armed, "the index is left alone"
    pause(20)
    tf.run(quiet.mark_due())
    tf.wait("c", timeout=0)
    assert count("due_at IS NULL AND quiet_at = updated_at + interval '30 minutes'") == 1
    pause(11)
    tf.run(quiet.mark_due())
    assert count("due_at IS NOT NULL AND sweep_at IS NOT NULL") == 1


def test_an_append_calls_off_a_quiet_fold_that_no_worker_has_begun(
    tf, pause, count, start_worker, model, eventually
):
    tf.append("c", LONG)
    pause(31)
    tf.run(quiet.mark_due())
    tf.append("c", user("I am back."))
    start_worker()
    tf.wait("c")
    assert (model.requests, count("quiet_at > now()")) == ([], 1)
    pause(31)
    assert eventually(lambda: tf.context("c").summarized_through) > 0


def test_a_pause_gets_one_fold_even_if_much_is_left_and_none_that_would_not_shrink(
    tf, pause, count, start_worker, model, eventually
):
    large = [user("Write it all out."), assistant(words(3000))]
    tf.append("much left", [*LONG, *large])
    tf.append("nothing to gain", [*chat(2), *large])
    start_worker()
    pause(31)
    eventually(lambda: count("quiet_at IS NULL AND due_at IS NULL") == 2)
    assert [tf.context(id).summarized_through for id in ("much left", "nothing to gain")] == [12, 0]
    assert len(model.requests) == 1

    tf.append("nothing to gain", chat(2, start=5))
    pause(31)
    assert eventually(lambda: tf.context("nothing to gain").summarized_through) == 4


def test_a_quiet_fold_is_retried_and_goes_on_through_all_its_pieces(
    tf, pause, start_worker, model, eventually
):
    tf.append("c", chat(60, size=100))
    model.queue(Reply.error(500))
    pause(31)
    start_worker(TURNFOLD_MODEL_WINDOW=3000)
    eventually(lambda: model.requests)
    tf.wait("c")
    assert len(model.requests) > 3
    assert tf.context("c").summarized_through >= 50


def test_a_trim_ends_a_quiet_fold_only_if_it_removes_enough(tf, pause, start_worker, count, eventually):
    tf.set_policy(replace(QUIET, steps=["clear_tool_results", "summarize"]))
    tf.append("talk", [user("Look."), call("a"), result("a", words(200)), *LONG])
    tf.append("results", [user("Look."), call("a"), result("a", words(2000)), *chat(12)])
    pause(31)
    start_worker()
    eventually(lambda: count("summary IS NOT NULL") == 2)
    assert tf.context("talk").summarized_through > 3
    assert (tf.context("results").summary, tf.context("results").report.cleared) == (None, [3])


def test_the_sweep_follows_a_changed_policy_and_works_in_pages(tf, backlog, pause, count):
    tf.set_policy(replace(QUIET, quiet_tokens=10))
    backlog("c", 250, turns=4)
    pause(31)
    assert (tf.run(quiet.mark_due()), count("due_at IS NOT NULL")) == (True, 200)
    tf.set_policy(Policy())
    assert (tf.run(quiet.mark_due()), count("due_at IS NULL AND quiet_at IS NULL")) == (False, 50)


def test_the_sweep_passes_a_conversation_that_a_transaction_holds(tf, db, pause, count):
    tf.append("c", LONG)
    pause(31)
    db.execute("BEGIN")
    db.append("c", user("One moment."))
    tf.run(quiet.mark_due())
    db.execute("COMMIT")
    tf.run(quiet.mark_due())
    assert count("due_at IS NULL AND quiet_at > now()") == 1
