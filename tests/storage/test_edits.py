"""Rewind, redact and delete, also against a fold in flight."""

import json

import pytest

from tests.support.chats import ROUNDS, assistant, call, chat, play, result, user
from tests.support.validity import request_faults
from turnfold import InvalidMessage, Policy, Selection, UnknownTurn

SECRET = "My passport number is ZQ9-55831."


def stored_anywhere(sql, text):
    """The tables that hold the text, in any case and in any column, as text or as bytes."""
    tables = [name for (name,) in sql("SELECT tablename FROM pg_tables WHERE schemaname = 'turnfold'")]
    spellings = [f"%{text}%", f"%{text.lower().encode().hex()}%"]
    query = "SELECT 1 FROM turnfold.{} t WHERE t::text ILIKE ANY (%s) LIMIT 1"
    return [table for table in tables if sql(query.format(table), [spellings])]


def outcomes(worker):
    return [event["outcome"] for event in worker.events("fold")]


def test_a_rewind_into_the_summary_leaves_only_the_earlier_turns(tf, start_worker, sql):
    start_worker()
    tf.append("c", [*chat(12), user(SECRET), *chat(17, start=14)])
    tf.wait("c")
    assert tf.context("c").summarized_through == 20

    assert tf.rewind("c", 9) == 9
    assert tf.append("c", assistant("New.")) == 10
    context = tf.context("c")
    assert (context.messages, context.summary) == ([*chat(9), assistant("New.")], None)
    assert not stored_anywhere(sql, "passport")


def test_a_rewind_discards_the_fold_in_flight(tf, start_worker, model, eventually):
    gate = model.hold()
    worker = start_worker()
    tf.append("c", chat(30))
    gate.wait()
    tf.rewind("c", 9)
    tf.append("c", assistant("New."))
    gate.release()

    eventually(lambda: "discarded" in outcomes(worker))
    assert tf.context("c").messages == [*chat(9), assistant("New.")]


def test_a_rewind_goes_back_to_the_newest_valid_summary_with_no_model_call(tf, start_worker, model):
    start_worker()
    play(tf, "c", chat(34))
    newest = tf.context("c").summary
    tf.rewind("c", 33)
    play(tf, "c", [assistant("Another reply.")])
    assert tf.context("c").summary == newest

    tf.rewind("c", 21)
    tf.wait("c")
    assert tf.context("c").summarized_through == 11
    assert len(model.requests) == 2


def test_a_rewind_to_the_end_of_a_summary_still_shows_the_newest_user_turn(tf, start_worker):
    start_worker()
    play(tf, "c", chat(21))
    tf.rewind("c", 11)
    assert tf.context("c").messages[1:] == chat(1, start=11)


def test_a_rewind_restores_a_fact_that_a_dropped_turn_replaced(tf, start_worker, sql):
    start_worker()
    play(tf, "c", [user("Please ship the order to Oslo."), *chat(13, start=2)])
    play(tf, "c", [user("Actually, ship the order to Bergen instead."), *chat(18, start=16)])
    assert "Bergen" in tf.context("c").summary
    tf.rewind("c", 14)
    assert "Bergen" not in tf.context("c").summary
    assert sql("SELECT replaced_by FROM turnfold.facts WHERE text LIKE '%Oslo%'") == [(None,)]


def test_a_delete_wins_against_a_fold_in_flight_and_the_id_starts_afresh(
    tf, start_worker, model, sql, eventually
):
    model.queue(f"The user said: {SECRET}")
    gate = model.hold(f"Still known: {SECRET}")
    worker = start_worker()
    tf.append("c", [user(SECRET), *chat(20, start=2)], key="first")
    tf.wait("c")
    assert {"turns", "summaries", "facts"} <= set(stored_anywhere(sql, "passport"))
    tf.append("c", chat(11, start=22))
    gate.wait()

    assert tf.delete("c") is True
    assert tf.delete("c") is False
    assert tf.append("c", chat(21), key="first") == 21
    tf.wait("c")
    gate.release()
    eventually(lambda: "discarded" in outcomes(worker))
    assert not stored_anywhere(sql, "passport")
    assert tf.context("c").summarized_through == 11


def test_a_redaction_reaches_summaries_facts_and_the_index_at_once(tf, start_worker, model, sql):
    model.script = lambda request: f"The user said: {SECRET}" if "ZQ9" in request.text else None
    start_worker()
    play(tf, "c", [*chat(14), user(SECRET), *chat(30, start=16)])
    assert [turn.seq for turn in tf.search("c", "ZQ9-55831")] == [15]

    gate = model.hold()
    tf.redact("c", 15)
    assert not stored_anywhere(sql, "passport") + stored_anywhere(sql, "55831")
    assert not tf.search("c", "ZQ9-55831")
    assert tf.context("c").summarized_through == 11
    gate.release()
    tf.wait("c")
    assert tf.context("c").summarized_through == 35
    assert "ZQ9" not in json.dumps(tf.context("c", query="passport number").messages)
    assert tf.history("c", after=14, limit=1)[0].message == user("[redacted]")


def test_a_redaction_wins_against_a_fold_in_flight(tf, start_worker, model, sql, eventually):
    gate = model.hold(f"The user said: {SECRET}")
    worker = start_worker()
    tf.append("c", [user(SECRET), *chat(20, start=2)])
    gate.wait()
    tf.redact("c", 1)
    gate.release()
    eventually(lambda: "discarded" in outcomes(worker))
    tf.wait("c")
    assert tf.context("c").summarized_through == 11
    assert not stored_anywhere(sql, "passport")


def test_a_redaction_reaches_the_copy_that_a_trim_stored(tf, start_worker, sql):
    tf.set_policy(Policy(threshold=4, keep=1, selection=Selection(mode="fixed", kind="trim")))
    start_worker()
    noted = {**result("x", "long " * 100), "note": SECRET}
    play(tf, "c", [user("a"), call("x"), noted, assistant("b"), user("c")])
    assert set(stored_anywhere(sql, "passport")) >= {"turns", "summaries"}
    tf.redact("c", 3)
    assert not stored_anywhere(sql, "passport")


@pytest.mark.parametrize("form", ROUNDS)
def test_redacted_calls_and_results_still_make_a_valid_request(tf, form):
    messages = json.loads(
        json.dumps([user("a"), *ROUNDS[form]("ab", SECRET, True)]).replace('"{}"', f'"{SECRET}"')
    )
    messages[0]["name"] = "ZQ9"
    for seq in range(1, tf.append("c", messages) + 1):
        tf.redact("c", seq)
    after = tf.context("c").messages
    assert len(after) == len(messages)
    assert not request_faults(after)
    assert "lookup" in json.dumps(after)
    assert not any(gone in json.dumps(after) for gone in ("ZQ9", "Let me look", "xxxx"))


def test_a_worker_that_froze_past_its_lease_has_its_result_discarded(
    tf, start_worker, model, sql, eventually
):
    gate = model.hold("From the frozen worker.")
    frozen = start_worker(TURNFOLD_LEASE_SECONDS=1)
    tf.append("c", chat(21))
    gate.wait()
    frozen.freeze()
    gate.release()
    model.queue("From the second worker.")
    start_worker()
    tf.wait("c")
    frozen.thaw()

    eventually(lambda: "discarded" in outcomes(frozen))
    assert sql("SELECT text FROM turnfold.summaries") == [("From the second worker.",)]


def test_edits_with_bad_numbers_change_nothing(tf):
    tf.append("c", chat(3))
    with pytest.raises(UnknownTurn, match="no turn 4"):
        tf.redact("c", 4)
    for bad in (-1, "2", None, True):
        with pytest.raises(InvalidMessage, match="to_seq"):
            tf.rewind("c", bad)
    assert tf.rewind("c", 10**12) == 3
    assert tf.rewind("unknown", 0) == 0
    assert tf.context("c").messages == chat(3)
