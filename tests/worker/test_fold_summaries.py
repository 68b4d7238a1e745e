"""Folds on a real worker: what is summarized, what is kept, and what is never stored."""

import json
import re
import threading

import pytest

from tests.support.chats import assistant, call, chat, marker, play, result, system, user, words
from tests.support.model import Reply
from tests.support.validity import SUMMARY, check_context
from turnfold import Policy, WaitTimeout
from turnfold.storage.broker import Broker
from turnfold.text.tokens import count_text


def shown_markers(requests):
    return [found for request in requests for found in re.findall(r"<m\d{4}>", request.text)]


def ranges(sql, id="c"):
    return sql(
        "SELECT first_seq, last_seq FROM turnfold.summaries WHERE conversation_id = %s ORDER BY number", [id]
    )


def test_a_fold_is_due_past_twenty_turns_and_keeps_the_last_ten(tf, start_worker, model, sql):
    start_worker()
    play(tf, "c", chat(20))
    assert not model.requests
    play(tf, "c", chat(1, start=21))

    context = tf.context("c")
    assert context.summarized_through == 11
    assert context.messages == [system(SUMMARY + context.summary), *chat(10, start=12)]
    assert [turn.message for turn in tf.history("c")] == chat(21)
    [row] = sql(
        "SELECT parent, step, model, prompt_version, prompt_tokens, seconds > 0 FROM turnfold.summaries"
    )
    assert row == (None, "summarize", "scripted", "summarize-3", model.requests[0].prompt_tokens, True)


def test_a_failing_model_stores_nothing_shows_its_error_and_is_retried(tf, start_worker, model, sql):
    start_worker()
    for id, failure in enumerate([Reply.error(429), Reply.error(500), Reply(drop=True)]):
        id = str(id)
        model.queue(failure)
        retry = model.hold()
        tf.append(id, chat(21))
        retry.wait()

        assert tf.context(id).messages == chat(21)
        assert not ranges(sql, id)
        with pytest.raises(WaitTimeout, match="Its last error"):
            tf.wait(id, timeout=0)
        retry.release()
        tf.wait(id)
        assert ranges(sql, id) == [(1, 11)]


def test_a_reply_cut_at_the_cap_is_refused_and_the_next_request_differs(tf, start_worker, model):
    model.queue(
        Reply(text="The user said that the", finish_reason="length"), "The user greeted the assistant."
    )
    start_worker()
    tf.append("c", chat(21))
    tf.wait("c")

    assert tf.context("c").summary == "The user greeted the assistant."
    first, second = model.requests
    assert first.body != second.body
    assert shown_markers([first]) == shown_markers([second])


def test_empty_replies_markup_and_refusals_are_never_stored(tf, start_worker, model, sql):
    model.queue(
        Reply(text=""),
        Reply(text="", message={"reasoning_content": "Let me think."}),
        Reply(text='<tool_call>{"name": "lookup"}</tool_call>'),
        Reply(message={"content": None, "refusal": "I cannot help with that."}),
        Reply(text="NONE"),
        "The user greeted the assistant.",
    )
    start_worker(TURNFOLD_RETRY_SECONDS=0.01, TURNFOLD_SWEEP_SECONDS=0.02)
    tf.append("c", chat(21))
    tf.wait("c")
    assert sql("SELECT text FROM turnfold.summaries WHERE number = 1") == [
        ("The user greeted the assistant.",)
    ]


def test_a_failed_range_is_covered_by_the_next_summary_with_no_gap(tf, start_worker, model, sql, eventually):
    start_worker()
    tf.append("c", chat(30))
    tf.wait("c")
    model.script = Reply.error(500)
    tf.append("c", chat(20, start=31))
    eventually(lambda: len(model.requests) > 1)
    tf.append("c", chat(40, start=51))
    model.script = None
    tf.wait("c")

    assert ranges(sql)[1][0] == 21
    assert tf.context("c").summarized_through == 80
    assert shown_markers(model.requests[-1:])[-1] == marker(80)


def test_a_backlog_and_a_giant_turn_are_folded_in_pieces_that_fit(tf, start_worker, model, sql):
    giant = user(" ".join(f"{marker(5000 + n)} {words(95)}" for n in range(100)))
    messages = [*chat(30, size=500), giant, *chat(30, start=32, size=500)]
    saved = []

    def answer(request):
        saved.append(len(ranges(sql)))
        if request.prompt_tokens > 4000:
            return Reply.error(400, "This model's maximum context length is 4000 tokens.")
        return None

    model.script = answer
    start_worker()
    tf.append("c", messages)
    tf.wait("c")

    accepted = [request for request in model.requests if request.prompt_tokens <= 4000]
    context = tf.context("c")
    assert context.summarized_through >= 51
    assert shown_markers(accepted) == re.findall(
        r"<m\d{4}>", json.dumps(messages[: context.summarized_through])
    )
    assert saved[-len(accepted) :] == list(range(len(accepted))), "progress is saved after each piece"
    check_context(context, messages)


def test_every_covered_turn_was_shown_to_the_model_once_and_in_order(tf, start_worker, model):
    start_worker()
    for start in range(1, 201, 8):
        tf.append("c", chat(8, start=start, size=500))
    tf.wait("c")
    through = tf.context("c").summarized_through
    assert through >= 180
    assert shown_markers(model.requests) == [marker(n) for n in range(1, through + 1)]


def test_no_call_is_made_when_only_kept_turns_pass_the_token_threshold(tf, start_worker, model, sql):
    tf.set_policy(Policy(token_threshold=100))
    start_worker()
    tf.append("c", [system(words(500)), user(words(500)), assistant(words(500))])
    for _ in range(10):
        tf.compact("c")
        tf.wait("c")
    assert not model.requests
    assert sql("SELECT due_at FROM turnfold.conversations") == [(None,)]


def test_the_cap_holds_against_a_model_that_echoes_its_input(tf, start_worker, model, sql):
    def echo(request):
        lines = request.messages[-1]["content"].splitlines()[2:-3]
        return " ".join(line for line in lines if not line.startswith("["))

    model.script = echo
    tf.set_policy(Policy(threshold=4, keep=2))
    start_worker()
    for n in range(21):
        tf.append("c", [user(f"Parcel {n}{k} went by way of {words(20)} harbour.") for k in range(3)])
        tf.wait("c")
    sizes = [count_text(text) for (text,) in sql("SELECT text FROM turnfold.summaries")]
    assert len(sizes) == 20
    assert 200 < max(sizes) <= 300


def test_the_system_prompt_and_pinned_turns_come_back_word_for_word(tf, start_worker, model):
    head = [system("Be brief.\n  Really."), {"role": "developer", "content": "No tables."}]
    start_worker()
    tf.append("c", [*head, *chat(2)])
    tf.append("c", user("Pinned note."), pinned=True)
    play(tf, "c", chat(100, start=4))

    context = tf.context("c")
    assert context.messages[:4] == [*head, user("Pinned note."), system(SUMMARY + context.summary)]
    assert not any("Be brief" in request.text for request in model.requests)


def test_the_user_turn_that_crosses_the_threshold_comes_back_word_for_word(tf, start_worker):
    tf.set_policy(Policy(keep=0))
    start_worker()
    play(tf, "c", chat(21))
    assert tf.context("c").messages[1:] == chat(1, start=21)


def test_reads_after_a_fold_give_the_summary_and_every_later_turn(tf, start_worker):
    start_worker()
    tf.append("c", chat(22))
    tf.wait("c")
    tf.append("c", chat(2, start=23))
    first, second = tf.context("c"), tf.context("c")
    assert first.summarized_through == 12
    assert first.messages == second.messages == [system(SUMMARY + first.summary), *chat(12, start=13)]


def test_awkward_content_is_stored_counted_folded_and_read_back(tf, start_worker, model):
    odd = [
        user("a <|endoftext|> b"),
        call("x"),
        result("x", "nul \0"),
        assistant("lone \ud800"),
        user(" " * 10**6),
    ]
    tf.append("c", odd)
    assert tf.context("c").messages == odd
    assert tf.context("c").tokens > 7000
    start_worker()
    tf.append("c", chat(20, start=6))
    tf.wait("c")

    assert tf.context("c").summarized_through == 15
    assert [turn.message for turn in tf.history("c", limit=5)] == odd
    assert "<|endoftext|>" in model.requests[0].text


def test_a_duplicate_task_and_appends_during_a_fold_give_one_summary(
    tf, start_worker, model, sql, eventually
):
    gate = model.hold()
    worker = start_worker(TURNFOLD_LOG_LEVEL="DEBUG")
    tf.append("c", chat(21))
    gate.wait()
    Broker(tf.settings).publish(["c", "c"])
    writers = [threading.Thread(target=tf.append, args=("c", user(f"late {n}"))) for n in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len(tf.history("c")) == 24, "the appends landed while the model was still held"
    eventually(lambda: sum(event["outcome"] == "idle" for event in worker.events("fold")) >= 2)
    gate.release()
    tf.wait("c")
    assert ranges(sql) == [(1, 11)]
    assert len(model.requests) == 1


def test_append_and_context_return_with_redis_frozen_and_the_model_hanging(
    tf, start_worker, model, own_redis
):
    gate = model.hold_all()
    start_worker()
    tf.append("folding", chat(21))
    gate.wait()
    own_redis.freeze()

    for id in ("folding", "new"):
        for message in chat(30, start=22):
            last = tf.append(id, message)
            assert tf.context(id).report.seqs == list(range(1, last + 1))
    own_redis.thaw()
    gate.release()
    tf.wait("new")
    assert tf.context("new").summarized_through == 20


def test_compact_folds_below_the_threshold(tf, start_worker):
    start_worker(TURNFOLD_MODEL="local")
    tf.append("c", [user("My name is Ada and I live in Leeds."), *chat(14, start=2)])
    tf.compact("c")
    tf.compact("unknown")
    tf.wait("c")
    context = tf.context("c")
    assert context.summarized_through == 5
    assert "extractive" in context.summary
    assert "My name is Ada" in context.summary


def test_wait_says_when_no_worker_is_running(tf):
    tf.append("c", chat(21))
    with pytest.raises(WaitTimeout, match="No worker is running"):
        tf.wait("c", timeout=0.01)
