"""Reading a reply from a stream, and a history from whatever a client sends."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import assistant, call
from tests.support.upstream import DONE, data, event, events
from turnfold.errors import InvalidMessage
from turnfold.server.proxy.history import History
from turnfold.server.proxy.replies import StreamedReply, whole_reply

WORDS = st.sampled_from(
    ["role", "content", "type", "text", "id", "index", "name", "function", "arguments", "tool_calls", "audio"]
)
JUNK = st.recursive(
    st.none() | st.integers(0, 1) | st.just("") | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)


def read(pieces, choices=1):
    """The reply, what passed at once, and what was held."""
    stream = StreamedReply(choices)
    passed = b"".join(map(stream.feed, pieces))
    reply, held = stream.end()
    assert passed + held == b"".join(pieces)
    return reply, passed, held


@given(st.text('a "é\n\u2028', min_size=1), st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 400))
def test_a_reply_is_the_same_however_the_stream_is_cut(text, newline, size):
    message = {**call("a", "b"), "content": text, "reasoning_content": "Let me see."}
    whole = b"".join([b": keep-alive\n\n", *events(message)]).replace(b"\n", newline)
    reply, passed, held = read([whole[start : start + size] for start in range(0, len(whole), size)])
    assert reply == message
    assert b'"finish_reason": "tool_calls"' not in passed and held.count(b"data:") == 3


def test_of_several_choices_the_first_is_kept_and_only_the_last_ending_waits():
    pieces = [
        event({"content": "B"}, index=1),
        event({"content": "A"}, "stop"),
        event({"content": "b"}, index=1),
    ]
    assert read([*pieces, event({}, "length", 1), DONE], 2)[:2] == (assistant("A"), b"".join(pieces))


def test_other_servers_ways_of_streaming_calls_and_reasoning():
    def part(id, arguments, **more):
        function = {"name": "lookup", "arguments": arguments}
        return {
            "role": "assistant",
            "tool_calls": [{"id": id, "type": "function", "function": function, **more}],
        }

    for deltas in (
        [part("a", "{}"), part("b", "{}")],
        [part("a", "{}", index=0), part("b", "{}", index=0)],
        [part("a", "{", index=0), part("b", "{", index=1), part("", "}", index=0), part("b", "}", index=1)],
    ):
        assert read([*map(event, deltas), event({}, "tool_calls").rstrip()])[0] == call("a", "b")

    detail = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    parts = [{"text": "So "}, {"text": "yes."}, {"signature": "c2ln"}]
    pieces = [event({"reasoning_details": [detail | each]}) for each in parts]
    reply = read([*pieces, event({"content": "Yes.", "reasoning_details": []}, "stop")])[0]
    assert reply["reasoning_details"] == [detail | {"text": "So yes.", "signature": "c2ln"}]


@given(st.lists(st.dictionaries(WORDS, JUNK), max_size=4), JUNK)
def test_no_json_from_either_side_is_a_crash(messages, junk):
    pieces = [*map(event, messages), data({"choices": junk}), event(junk, "stop")]
    replies = [read(pieces)[0], whole_reply(data({"choices": [{"message": junk}]})[6:])]
    assert all(reply is None or reply["role"] == "assistant" for reply in replies)
    for role in ("user", "assistant", "tool"):
        with contextlib.suppress(InvalidMessage):
            assert len(History([{**each, "role": role} for each in messages], ())) == len(messages)
