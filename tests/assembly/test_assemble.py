"""What a read leaves out, limits or holds on to, so that its provider takes it."""

import pytest

from tests.support.chats import ROUNDS, assistant, call, chat, play, result, system, user, words
from tests.support.validity import check_context
from turnfold import BudgetExceeded, Policy

MARK = {"cache_control": {"type": "ephemeral"}}


def marked(message):
    return {**message, "content": [{"type": "text", "text": f"{message['content']} é\0", **MARK}]}


def test_four_cache_marks_stay_the_system_prompts_and_the_newest(tf, db):
    messages = [marked(message) for message in [system("Be brief."), *chat(5)]]
    tf.append("c", messages)
    context = tf.context("c")
    check_context(context, messages)
    assert [seq for seq, m in enumerate(context.messages, 1) if "cache_control" in str(m)] == [1, 4, 5, 6]
    assert context.report.shortened == db.context("c")["shortened"] == [2, 3]
    assert db.context("c")["messages"] == context.messages


@pytest.mark.parametrize(
    "message",
    [
        user([{"text": "Hi."}, {"cachePoint": {"type": "default"}}] * 3),
        user(
            [
                {
                    "type": "text",
                    "text": "Hi.",
                    "providerOptions": {"anthropic": {"cacheControl": {"type": "a"}}},
                }
            ]
            * 3
        ),
        {
            **user(
                [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", **MARK}], **MARK}]
            ),
            **MARK,
        },
    ],
    ids=["bedrock", "vercel", "nested"],
)
def test_marks_are_counted_however_they_are_spelled(tf, db, message):
    asked = assistant([{"type": "tool_use", "id": "a", "name": "f", "input": {"content": MARK}}])
    tf.append("c", [message, asked, message])
    context = tf.context("c")
    assert [str(each).count("'cache") for each in context.messages] == [1, 1, 3]
    assert db.context("c")["messages"] == context.messages


@pytest.mark.parametrize(
    "aborted",
    [
        assistant(""),
        assistant(" \n"),
        assistant([]),
        {"role": "assistant", "content": None, "refusal": None, "tool_calls": []},
        {"role": "assistant", "content": "", "reasoning_content": "Hm"},
        {"role": "model"},
        assistant([{"type": "thinking", "thinking": "Hm", "signature": ""}, {"type": "text", "text": ""}]),
    ],
)
def test_an_aborted_reply_is_stored_left_out_and_reported(tf, db, aborted):
    tf.append(
        "c",
        [user("Hello."), aborted, user("Hello?"), {"role": "assistant", "content": None, "refusal": "No."}],
    )
    assert tf.history("c")[1].message == aborted
    assert tf.context("c").report.seqs == db.context("c")["seqs"] == [1, 3, 4]
    assert (tf.context("c").report.left_out, db.context("c")["left_out"]) == ([2], [[2, 2]])


def test_an_empty_message_stays_behind_the_reasoning_that_needs_it(tf, db):
    reasoning = {"type": "reasoning", "id": "rs", "summary": []}
    tf.append(
        "c", [user("Hello."), reasoning, {"type": "message", "id": "m", "role": "assistant", "content": []}]
    )
    assert tf.context("c").report.seqs == db.context("c")["seqs"] == [1, 2, 3]


def effort(level):
    return {"type": "configuration_update", "reasoning": {"effort": level}}


def tools(name):
    return {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": name}]}


def test_an_items_state_holds_through_folds_and_budgets_until_it_is_changed(tf, db, start_worker):
    start_worker()
    compaction = {"type": "compaction", "id": "cp", "encrypted_content": "x" * 200}
    state = [compaction, effort("high"), tools("a")]
    tf.append("c", [user("Hello."), *state, *chat(14, size=30)])
    assert all(item in tf.context("c", max_tokens=300).messages for item in state)
    play(tf, "c", [chat(10)])
    assert tf.context("c").messages[:3] == db.context("c")["messages"][:3] == state

    play(tf, "c", [[effort("low"), tools("b"), *chat(24)]])
    context = tf.context("c", max_tokens=300)
    assert context.messages[:4] == [compaction, tools("a"), effort("low"), tools("b")]
    assert effort("high") not in context.messages
    tf.rewind("c", 28)
    assert tf.context("c").messages[:3] == state


def test_state_that_was_set_after_the_newest_user_turn_stands_before_the_summary(tf):
    rounds = [ROUNDS["responses"]([id], words(150), True) for id in "ab"]
    messages = [user("Refund it."), *rounds[0], tools("a"), *rounds[1], assistant(words(150))]
    tf.append("c", messages)
    context = tf.context("c", max_tokens=120)
    assert context.report.seqs[:3] == [messages.index(tools("a")) + 1, None, 1]
    check_context(context, messages, 120)


@pytest.mark.parametrize("form", ["chat", "responses"])
def test_an_exchange_longer_than_a_read_comes_whole_or_is_refused(tf, db, form):
    messages = [*chat(3), *ROUNDS[form]([f"c{n}" for n in range(1100)], "ok", True)]
    tf.append("c", messages)
    assert tf.context("c").messages == db.context("c")["messages"] == messages
    with pytest.raises(BudgetExceeded):
        tf.context("c", max_tokens=2000)


def test_an_exchange_ten_times_as_long_is_refused_unread(tf):
    tf.set_policy(Policy(max_read_turns=40))
    ids = [f"c{n}" for n in range(401)]
    tf.append("c", [user("Go."), call(*ids), *(result(id, words(1)) for id in ids)])
    with pytest.raises(BudgetExceeded, match="over 400 turns"):
        tf.context("c")
