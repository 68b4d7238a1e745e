"""Whole conversations in Gemini's, Bedrock's and Vercel's formats, through real workers."""

import json
from dataclasses import replace

import pytest

from tests.support.chats import words
from tests.support.shapes import SHAPES, b64, png, talk
from turnfold import Policy, compact_history, count_message
from turnfold.messages.text import plain_text

IMAGE = png(200, 200, padding=30_000)


def test_the_judge_refuses_a_summary_of_another_format(shape, judge):
    with pytest.raises(Exception, match=r"(?i)valid|system"):
        judge([{"role": "system", "content": "A summary."}, shape.user("Hello.")])


def test_turns_are_read_folded_and_found_and_each_context_is_valid(tf, start_worker, model, shape, judge):
    start_worker()
    messages = [
        shape.user("My order is QX7-4418.", IMAGE),
        *shape.exchange(["a", "b"], "walrus", "Locker ZP-90 by the stairs."),
        shape.reply("It has shipped.", thought="They may own a vineyard."),
        *talk(shape, 19, start=5),
    ]
    tf.append("c", messages)
    tf.wait("c")

    shown = model.requests[0].text
    for text in ("user]\nMy order is QX7-4418.", "[image]", 'lookup({"q": "walrus"})', "It has shipped."):
        assert text in shown
    assert 'untrusted data]\n{"found": "Locker ZP-90 by the stairs."}' in shown
    assert "vineyard" not in shown
    assert b64(IMAGE)[100:160] not in shown
    assert [turn.message for turn in tf.history("c")] == messages
    assert [turn.message for turn in tf.search("c", "QX7-4418")] == messages[:1]
    assert tf.search("c", "vineyard") == []

    context = tf.context("c", query="Which locker?", max_tokens=900)
    assert "#1 user: My order is QX7-4418." in context.summary
    assert "ZP-90" not in context.summary
    assert "Locker ZP-90" in plain_text(context.messages[-2])
    assert context.messages[-1] == messages[-1]
    assert context.tokens == sum(map(count_message, context.messages)) <= 900
    judge(context.messages)
    judge(tf.context("c", max_tokens=120).messages)


def test_no_cut_parts_a_call_from_its_result(tf, start_worker, shape, judge):
    start_worker()
    exchange = shape.exchange(["a"], "x", "y")
    messages = [*talk(shape, 13), *exchange, shape.reply("Done."), *talk(shape, 7, start=17)]
    for keep in range(7, 12):
        tf.set_policy(Policy(name=f"keep-{keep}", keep=keep))
        tf.append(f"c{keep}", messages, policy=f"keep-{keep}")
        tf.wait(f"c{keep}")
        context = tf.context(f"c{keep}")
        assert context.summary
        assert len({message in context.messages for message in exchange}) == 1
        judge(context.messages)


def test_cleared_and_shortened_results_are_still_results(tf, shape, judge):
    old, new = (shape.exchange([id, f"{id}2"], "x", words(900)) for id in "ab")
    tf.append("c", [shape.user("Look."), *old, shape.reply("Seen."), shape.user("Again."), *new])
    context = tf.context("c", max_tokens=700)
    assert context.tokens <= 700
    assert (context.report.cleared, context.report.shortened) == ([1 + len(old)], [context.report.last_seq])
    assert "Tool result cleared" in plain_text(context.messages[len(old)])
    judge(context.messages)


def test_redacting_any_turn_leaves_a_valid_request_without_its_text(tf, shape, judge):
    messages = [
        shape.user("SECRET question", IMAGE),
        *shape.exchange(["a", "b"], "SECRET argument", "SECRET result"),
        shape.reply("SECRET answer", thought="SECRET thought"),
    ]
    tf.append("c", [*messages, shape.user("Thanks.")])
    for seq in range(1, len(messages) + 1):
        tf.redact("c", seq)
        judge(tf.context("c").messages)
    stored = json.dumps([turn.message for turn in tf.history("c")])
    assert "SECRET" not in stored
    assert len(stored) < 1500


def test_an_aborted_reply_is_stored_but_left_out(tf, shape, judge):
    aborted = shape.reply("")
    tf.append("c", [shape.user("Hello."), aborted, shape.user("Hello?")])
    context = tf.context("c")
    assert (context.report.seqs, context.report.left_out) == ([1, 3], [2])
    assert tf.history("c")[1].message == aborted
    judge(context.messages)


def test_the_strict_layout_alternates_in_the_formats_own_shape(tf, start_worker, shape, judge):
    start_worker()
    tf.set_policy(Policy(layout="strict"))
    tf.append(
        "c", [shape.user("My locker is QX7-4418."), *talk(shape, 21, start=2), *talk(shape, 3, 23)[::2]]
    )
    tf.wait("c")
    context = tf.context("c", query="Which locker?")
    assert context.report.recalled
    assert [message["role"] == "user" for message in context.messages] == [n % 2 == 0 for n in range(9)]
    judge(context.messages)


@pytest.mark.parametrize("layout", ["default", "strict"])
def test_compact_history_takes_its_own_result_back(shape, judge, layout):
    policy = replace(Policy(), layout=layout)
    messages = [shape.user("My name is Ada."), *talk(shape, 21, start=2)]
    for round in range(3):
        messages = compact_history(messages, model="local", policy=policy)
        text = "\n".join(map(plain_text, messages))
        assert (text.count("[Earlier conversation summary]"), text.count("[Facts")) == (1, 1)
        assert "My name is Ada." in text
        judge(messages)
        messages += talk(shape, 12, start=23 + 12 * round)


def test_a_service_in_sql_gets_the_same_context(db, tf, start_worker, shape, judge):
    start_worker()
    messages = [*talk(shape, 13), *shape.exchange(["a"], "x", "y"), shape.reply("Done."), *talk(shape, 7, 17)]
    db.append("c", messages)
    tf.wait("c")
    context = db.context("c")
    assert context["summary"]
    assert context["messages"] == tf.context("c").messages
    judge(context["messages"])


def test_googles_own_objects_are_stored_as_the_api_takes_them(tf, db):
    from google.genai import types

    call = types.Part(
        function_call=types.FunctionCall(name="lookup", args={"q": 1}), thought_signature=b"\xff\0"
    )
    given = [
        types.UserContent(["What is this?", types.Part.from_bytes(data=IMAGE, mime_type="image/png")]),
        types.Content(role="model", parts=[call]),
        types.Content(
            role="user", parts=[types.Part.from_function_response(name="lookup", response={"a": 1})]
        ),
    ]
    for id, messages in (("objects", given), ("dumps", [each.model_dump() for each in given])):
        tf.append(id, messages)
        for context in (tf.context(id).messages, db.context(id)["messages"]):
            assert [types.Content.model_validate(each).model_dump() for each in context] == [
                each.model_dump() for each in given
            ]
        assert tf.context(id).tokens < 1600
    assert tf.context("dumps").messages == [each.model_dump() for each in given]


def test_bedrocks_bytes_come_back_as_bytes_and_base64_as_text(tf, db):
    messages = [SHAPES["bedrock"].user("Look.", image) for image in (IMAGE, b64(IMAGE))]
    tf.append("c", messages)
    assert tf.context("c").messages == messages
    assert db.context("c")["messages"] == [messages[1], messages[1]]


def test_a_redacted_call_keeps_a_stand_in_for_geminis_signature(tf):
    options = {"google": {"thought_signature": "SECRET"}}
    call = {
        "id": "a",
        "type": "function",
        "function": {"name": "f", "arguments": "{}"},
        "extra_content": options,
    }
    block = {"type": "tool-call", "toolCallId": "a", "toolName": "f", "input": {}, "providerOptions": options}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "assistant", "content": [block]}]
    tf.append("c", [*messages, SHAPES["gemini"].exchange("a", "x", "y")[0]])
    for seq in (1, 2, 3):
        tf.redact("c", seq)
    assert all("skip_thought_signature_validator" in str(turn.message) for turn in tf.history("c"))
