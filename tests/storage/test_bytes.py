"""Reads load about what they return, however few tokens a turn counts for its bytes."""

import base64
import random
import tracemalloc

import pytest

from tests.support.chats import assistant, call, result, system, user
from tests.support.validity import check_context
from turnfold import Policy

MB = 2**20


def image(size=MB, *, packs=True):
    data = "A" * size if packs else base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def photos(count, picture):
    return [user([{"type": "text", "text": f"Walrus number {n}."}, picture]) for n in range(count)]


def with_peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("packs", [True, False], ids=["compressed", "incompressible"])
def test_a_budgeted_read_of_many_images_loads_few_and_keeps_both_ends(tf, packs):
    messages = [system("Be kind."), user("My name is Ada."), *photos(48, image(packs=packs))]
    tf.append("c", messages)
    context, peak = with_peak(lambda: tf.context("c", max_tokens=8000))
    check_context(context, messages, 8000)
    assert context.messages[-4:] == messages[-4:]
    assert "My name is Ada." in context.summary
    assert peak < 40 * MB

    tf.set_policy(Policy(max_tokens=8000))
    same, peak = with_peak(lambda: tf.context("c"))
    assert same.messages == context.messages
    assert peak < 40 * MB
    assert tf.context("c", max_tokens=10**12).messages == messages


def test_a_read_without_a_budget_stops_at_128_mb_and_names_what_it_left_out(tf, sql):
    tf.append("c", [user("Hello."), assistant("Hi."), *photos(1, image(8 * MB))])
    sql(
        "INSERT INTO turnfold.turns SELECT created_at, running_tokens, n, tokens, counted, pinned, redacted,"
        " conversation_id, role, key, message FROM turnfold.turns, generate_series(4, 30) n WHERE seq = 3"
    )
    sql("UPDATE turnfold.conversations SET last_seq = 30, last_user_seq = 30")
    report = tf.context("c").report
    assert report.seqs == [1, *range(16, 31)]
    assert list(report.left_out) == list(range(2, 16))


def test_cleared_screenshots_are_not_loaded_and_do_not_crowd_out_their_calls(tf, db, start_worker):
    tf.set_policy(Policy(steps=["clear_tool_results"], keep=2, threshold=4))
    messages = [user("Go."), *(m for n in range(24) for m in (call(f"c{n}"), result(f"c{n}", [image()])))]
    tf.append("c", messages)
    start_worker()
    tf.wait("c")
    context, peak = with_peak(lambda: tf.context("c", max_tokens=8000))
    assert context.report.seqs == list(range(1, 50))
    assert peak < 8 * MB
    assert db.context("c")["messages"] == context.messages


def test_search_and_recall_load_few_of_the_images_that_match(tf, start_worker):
    tf.append("c", [*photos(60, image()), *[assistant("Nice."), user("Thanks.")] * 6])
    found, peak = with_peak(lambda: tf.search("c", "walrus", limit=2))
    assert len(found) == 2 and peak < 40 * MB
    start_worker(TURNFOLD_MODEL="local", TURNFOLD_MODEL_WINDOW=1_000_000)
    tf.wait("c")
    found, peak = with_peak(lambda: tf.search("c", "walrus", limit=2))
    assert len(found) == 2 and peak < 25 * MB
    assert len(tf.search("c", "walrus", limit=12)) == 12
    context, peak = with_peak(lambda: tf.context("c", query="walrus"))
    assert len(context.report.recalled) > 10 and peak < 50 * MB
