"""What `append` accepts, refuses and keeps."""

import json
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall

from tests.support.chats import assistant, call, chat, user
from turnfold import InvalidMessage, InvalidPolicy, KeyConflict, LimitExceeded, Policy, Turnfold


def nested(depth):
    value = "core"
    for _ in range(depth):
        value = [value]
    return user(value)


def test_turns_are_numbered_from_one_and_come_back_exactly(tf):
    odd = {"content": "'; DROP TABLE turns; -- %s {x}", "role": "user", "z": 1.0, "a": [10**30, None, "é😀"]}
    id = "a'b\"c %s {1} 会话"
    assert tf.append(id, odd) == 1
    assert tf.append(id, chat(3)) == 4
    assert tf.append(id, []) == 4
    assert json.dumps(tf.context(id).messages) == json.dumps([odd, *chat(3)])
    assert [turn.seq for turn in tf.history(id, after=1, limit=2)] == [2, 3]


def test_an_unknown_id_gives_an_empty_context(tf):
    context = tf.context("nobody", max_tokens=10, query="anything")
    assert (context.messages, context.tokens, context.summary, context.summarized_through) == ([], 0, None, 0)
    assert tf.history("nobody") == tf.search("nobody", "anything") == []


def test_times_are_kept_and_a_naive_one_is_utc(tf):
    oslo = datetime(2024, 3, 3, 9, 30, 0, 123456, timezone(timedelta(hours=1)))
    tf.append("c", user("a"), at=oslo)
    tf.append("c", user("b"), at=datetime(2024, 3, 4))
    assert [turn.created_at for turn in tf.history("c")] == [oslo, datetime(2024, 3, 4, tzinfo=UTC)]


def test_a_key_makes_a_retry_harmless(tf):
    assert tf.append("c", chat(2), key="request-1") == 2
    tf.append("c", user("Later."))
    assert tf.append("c", chat(2), key="request-1") == 2
    assert tf.append("other", chat(1), key="request-1") == 1
    with pytest.raises(KeyConflict, match="other messages"):
        tf.append("c", assistant("Something else."), key="request-1")
    tf.redact("c", 1)
    assert tf.append("c", chat(2), key="request-1") == 2
    assert len(tf.history("c")) == 3


def test_the_sdks_own_objects_are_stored_as_it_would_send_them(tf):
    item = {"arguments": "{}", "call_id": "x", "name": "f", "type": "function_call"}
    message = ChatCompletionMessage.model_validate(call("x"))
    tf.append(
        "c",
        [message, ResponseFunctionToolCall(**item), {"role": "assistant", "tool_calls": message.tool_calls}],
    )
    assert tf.context("c").messages == [
        call("x"),
        item,
        {"role": "assistant", "tool_calls": call("x")["tool_calls"]},
    ]


def test_a_bad_message_names_its_fault_and_nothing_of_the_batch_is_stored(tf, sql):
    loop = user([])
    loop["content"].append(loop)
    for bad, cause in [
        ("hello", "is of type str"),
        (None, "is of type NoneType"),
        ({}, "has no role"),
        ({"content": "x"}, "has no role"),
        ({"role": "asistant", "content": "x"}, 'has role "asistant"; expected user'),
        ({"role": ["user"]}, "has role of type list"),
        (user(float("nan")), "at content holds nan"),
        (user([{"when": date(2024, 1, 1)}]), r"at content\[0\].when holds a value of type date"),
        (user(b"bytes"), "at content holds a value of type bytes"),
        (user({1: "x"}), "at content has a key of type int"),
        (user(10**5000), "holds a number too long"),
        (loop, "is nested too deeply"),
    ]:
        with pytest.raises(InvalidMessage, match=f"message 2 of 3 {cause}.*Nothing was stored"):
            tf.append("c", [user("a"), bad, user("b")])
    assert sql("SELECT * FROM turnfold.conversations") == []


def test_bad_arguments_are_refused(tf):
    for id in ("", "  ", None, 42, "nul\0", "lone\ud800"):
        with pytest.raises(InvalidMessage, match="conversation id"):
            tf.append(id, user("a"))
        with pytest.raises(InvalidMessage, match="conversation id"):
            tf.context(id)
    for options in ({"key": ""}, {"at": "2024-01-01"}, {"at": datetime.max}, {"connection": object()}):
        with pytest.raises(InvalidMessage):
            tf.append("c", user("a"), **options)
    for options in ({"max_tokens": -1}, {"max_tokens": "100"}, {"query": 7}):
        with pytest.raises(InvalidMessage):
            tf.context("c", **options)
    assert tf.history("c") == []


def test_each_limit_names_its_setting_and_can_be_changed(database_url):
    limits = {"max_message_bytes": 200, "max_batch_bytes": 300, "max_batch_messages": 3, "max_depth": 4}
    with Turnfold(database_url, **limits, max_id_length=8, max_query_length=5) as tf:
        for setting, operation in {
            "MAX_MESSAGE_BYTES": lambda: tf.append("c", user("é" * 100)),
            "MAX_BATCH_BYTES": lambda: tf.append("c", [user("x" * 150)] * 2),
            "MAX_BATCH_MESSAGES": lambda: tf.append("c", chat(4)),
            "MAX_DEPTH": lambda: tf.append("c", nested(4)),
            "MAX_ID_LENGTH": lambda: tf.append("c" * 9, user("a")),
            "MAX_QUERY_LENGTH": lambda: tf.search("c", "abcdef"),
        }.items():
            with pytest.raises(LimitExceeded, match=f"TURNFOLD_{setting}"):
                operation()
        assert tf.append("c", nested(3)) == 1


def test_a_message_far_past_the_limit_is_refused_before_it_is_written_out(database_url):
    content = ["x" * 100]
    for _ in range(60):
        content = [content, content]  # as YAML's aliases can make it: exabytes, in a few lists
    with Turnfold(database_url, max_message_bytes=10_000) as tf:
        with pytest.raises(
            LimitExceeded, match=r"too many bytes; the limit is 10,000 \(TURNFOLD_MAX_MESSAGE"
        ):
            tf.append("c", user(content))
        assert tf.append("c", user("x" * 9_972)) == 1


def test_the_default_limits_admit_what_users_bring(tf):
    photo = user([{"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + "A" * 20_000_000}}])
    id = "".join(chr(0x20000 + n * 97) for n in range(256))
    assert tf.append(id, [photo, nested(90)], key=id[::-1]) == 2
    assert tf.context(id).messages[0] == photo
    with pytest.raises(LimitExceeded):
        tf.append("c", nested(100_000))


def test_a_conversation_keeps_the_policy_that_it_was_given(tf, sql):
    support = Policy(name="support", threshold=3, keep=1)
    with pytest.raises(InvalidPolicy, match='no policy named "support"'):
        tf.append("c", user("a"), policy="support")
    tf.set_policy(support)
    with pytest.raises(InvalidPolicy, match="stored with other values"):
        tf.append("c", user("a"), policy=Policy(name="support"))
    tf.append("c", user("a"), policy=support)
    tf.append("c", chat(3))
    assert sql("SELECT policy, last_seq, due_at IS NOT NULL FROM turnfold.conversations") == [
        ("support", 4, True)
    ]
    assert tf.get_policy("support") == support
    assert tf.get_policy() == Policy()
