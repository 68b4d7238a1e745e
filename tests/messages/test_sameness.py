import itertools

import pytest
from hypothesis import given

from tests.support.chats import assistant, call, result, system, transcripts, user
from turnfold.formats import format_of
from turnfold.messages.sameness import digest, fits_blank

MARK = {"cache_control": {"type": "ephemeral"}}


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


def image(url, **more):
    return {"type": "image_url", "image_url": {"url": f"https://example.com/{url}", **more}}


def calling(arguments, id="1", name="f", function=(), **more):
    function = {"name": name, "arguments": arguments, **dict(function)}
    return {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}], **more}


def tool_result(content, **more):
    return user([{"type": "tool_result", "tool_use_id": "9", "content": content, **more}])


# The spellings in one list say the same, and no two lists do.
SPELLINGS = [
    [
        user("Hi"),
        {"content": "Hi\n", "role": "user", "name": None},
        user([text("Hi")]),
        user([text("Hi", **MARK)]),
        {"type": "message", **user([text("Hi", "input_text")])},
        user([{"text": "Hi"}, {"cachePoint": {"type": "default"}}]),
        {"role": "user", "parts": [{"text": "Hi", "inline_data": None}]},
        {"id": "m1", "role": "user", "parts": [text("Hi")]},
    ],
    [{**user("Hi"), "name": "ann"}],
    [user("hi")],
    [user("Hi \ud800\0")],
    [system("Hi"), {"role": "developer", "content": "Hi"}],
    [
        assistant("Hi"),
        {**assistant("Hi"), "refusal": None, "annotations": [], "audio": None, "tool_calls": None},
        {**assistant("Hi"), "tool_calls": [], "function_call": None, "reasoning_content": "Be short."},
        {**assistant("Hi"), "name": "agent"},
        assistant("<think>Be short.</think>\nHi"),
        assistant([{"type": "thinking", "thinking": "Hm.", "signature": "s"}, text("Hi", citations=None)]),
        assistant([text("H"), text("i")]),
        {"type": "message", "id": "m", **assistant([text("Hi", "output_text", annotations=[], logprobs=[])])},
    ],
    [{**assistant(None), "refusal": "No."}, assistant([{"type": "refusal", "refusal": "No."}])],
    [assistant(None), assistant(""), assistant([]), {"role": "assistant"}],
    [
        {**assistant(None), "audio": {"id": "a1", "data": "AAAA", "transcript": "Hi"}},
        {"role": "assistant", "audio": {"id": "a1"}},
    ],
    [
        calling('{"a": 1, "b": null}'),
        calling('{"b":null,"a":1}', content=""),
        calling('{"a": 1, "b": null}', content=None, function={"parsed_arguments": {"a": 1, "b": None}}),
    ],
    [calling('{"a": 1}')],
    [calling('{"a": 1}', id="2")],
    [calling('{"a": 1}', name="g")],
    [calling('{"a": 1}', content="Looking.")],
    [calling(""), calling("{}")],
    [calling("{broken")],
    [calling("[" * 100_000)],
    [result("1"), {**result("1", [text("ok")]), "name": "f"}],
    [result("2")],
    [result("1", "failed")],
    [tool_result("ok"), tool_result([text("ok")], is_error=False, **MARK)],
    [tool_result("failed")],
    [user([text("Hi"), image("a")]), user([text("Hi"), {**image("a", detail="auto"), **MARK}])],
    [user([text("Hi"), image("b")])],
    [user([image("b"), text("Hi")])],
    [{"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}", "id": id} for id in "xy"],
    [{"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"a": 1}'}],
    [{"type": "function_call_output", "call_id": "1", "output": "yes"}],
    [{"type": "function_call_output", "call_id": "1", "output": "no"}],
    [{"type": "item_reference", "id": "one"}],
    [{"type": "item_reference", "id": "two"}],
    [{"role": "user", "body": "Under an unknown key."}],
    [{"role": "user", "body": "Other words under it."}],
]


@pytest.mark.parametrize("spellings", SPELLINGS, ids=range(len(SPELLINGS)))
def test_a_message_is_the_same_however_a_client_spells_it(spellings):
    assert [each for each in spellings if digest(each) != digest(spellings[0])] == []


def test_messages_that_say_different_things_differ():
    pairs = itertools.combinations([(digest(each[0]), each[0]) for each in SPELLINGS], 2)
    assert [(a, b) for (first, a), (second, b) in pairs if first == second] == []


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return list(map(reordered, value)) if isinstance(value, list) else value


@given(transcripts())
def test_key_order_does_not_count_and_every_message_fits_its_own_blank(messages):
    for message in messages:
        assert digest(reordered(message)) == digest(message)
        assert fits_blank(message, format_of(message).redacted(message))


def test_a_blank_fits_no_other_role_or_call():
    blank = format_of(call("1")).redacted(call("1"))
    assert not any(fits_blank(each, blank) for each in (call("2"), assistant("Hi"), user("Hi"), result("1")))
