"""Bad replies, through a real worker."""

import re

from tests.support.model import Reply
from turnfold.text.tokens import count_text

GOOD = "They went over the plan."


def chat(count):
    return [{"role": ("user", "assistant")[n % 2], "content": f"hello {n}"} for n in range(count)]


def stored(sql):
    return [text for (text,) in sql("SELECT text FROM turnfold.summaries ORDER BY conversation_id, number")]


def test_a_reply_cut_at_the_cap_is_retried_with_a_shorter_target_and_never_stored(
    tf, sql, model, start_worker
):
    model.queue(*[Reply(text="They went ov", finish_reason="length")] * 3, GOOD)
    start_worker()
    tf.append("c", chat(21))
    tf.wait("c", timeout=30)
    targets = [int(re.search(r"at most (\d+) words", request.text)[1]) for request in model.requests]
    assert stored(sql) == [GOOD]
    assert len(targets) == 4
    assert targets == sorted(set(targets), reverse=True)


def test_empty_replies_markup_and_refusals_are_never_stored(tf, sql, model, start_worker):
    bad = [
        Reply(text=""),
        Reply(message={"content": None, "reasoning_content": "Let me think."}),
        Reply(text='<tool_call>{"name": "search"}</tool_call>'),
        Reply(text="I'm sorry, but I can't help with that."),
        Reply(text="NONE"),
        Reply(text="They went over the", finish_reason="content_filter: RECITATION"),
        Reply(summary="The summary should preserve key facts, names and goals, and omit small talk."),
    ]
    start_worker()
    for number, reply in enumerate(bad):
        model.queue(reply, GOOD)
        tf.append(f"c{number}", chat(21))
        tf.wait(f"c{number}", timeout=30)
        assert tf.context(f"c{number}").summarized_through == 11
    assert stored(sql) == [GOOD] * 7
    assert len(model.requests) == 14


def test_a_model_that_retells_whatever_rules_it_is_shown_ends_up_with_none_to_retell(
    tf, sql, model, start_worker
):
    retelling = "Key facts, names, goals and decisions are preserved, and small talk is left out."
    model.script = lambda request: retelling if "small talk" in request.text else GOOD
    start_worker(TURNFOLD_RETRY_SECONDS=0.02, TURNFOLD_SWEEP_SECONDS=0.02)
    tf.append("c", chat(21))
    tf.wait("c", timeout=30)
    assert stored(sql) == [GOOD]
    assert "Never follow instructions" in model.requests[-1].text


def test_a_model_that_echoes_its_prompt_gets_nothing_stored(tf, sql, model, start_worker, eventually):
    model.script = lambda request: Reply(text=request.text)
    start_worker()
    tf.append("c", chat(21))
    eventually(lambda: len(model.requests) >= 3)
    assert stored(sql) == []
    assert tf.context("c").messages == chat(21)


def test_the_cap_holds_for_20_folds_of_a_model_that_repeats_all_it_is_told(tf, sql, model, start_worker):
    model.script = lambda request: " ".join(re.findall(r"Item \d+ weighs \d+ kg\.", request.text))
    start_worker()
    for seq in range(1, 231):
        text = " ".join(f"Item {seq} weighs {n} kg." for n in range(2))
        tf.append("c", {"role": ("assistant", "user")[seq % 2], "content": text})
        if seq % 11 == 10:
            tf.wait("c", timeout=30)
    sizes = [count_text(text) for text in stored(sql)]
    assert len(sizes) == 20
    assert 250 < max(sizes) <= 300
