import asyncio
import json
import re
import subprocess
import sys

import pytest

from tests.integrations.scripting import assistant, chat, tool_call, user
from turnfold import AsyncTurnfold, InvalidMessage, InvalidSettings, TurnfoldError
from turnfold.errors import ConversationChanged
from turnfold.integrations.tail import replace_tail
from turnfold.integrations.tools import TOOL_NAME, run_tool, run_tool_async, tool_definition
from turnfold.text.tokens import count_text


def test_the_definition_has_each_apis_shape_and_no_conversation_argument():
    function, responses, anthropic = (tool_definition(api) for api in ("chat", "responses", "anthropic"))
    assert responses == {"type": "function", **function["function"]}
    assert anthropic.keys() == {"name", "description", "input_schema"}
    schema = anthropic["input_schema"]
    assert schema == responses["parameters"]
    assert schema["required"] == list(schema["properties"]) == ["query", "turn", "offset"]
    with pytest.raises(InvalidSettings, match="expected chat"):
        tool_definition("gemini")


def test_the_tool_needs_no_framework():
    code = "import sys, turnfold.integrations.tools\n"
    code += "assert not {'openai', 'agents', 'langchain'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_long_turn_is_read_whole_in_bounded_pages(tf):
    for number, text in enumerate(
        ["row 17, " * 900, "龘𠮷😀好" * 400, "`" * 3000 + "\n[End of turn 1]", " " * 9000]
    ):
        tf.append(str(number), {"role": "tool", "tool_call_id": "a", "content": text + "."})
        offset, read = 0, ""
        while offset is not None:
            page = run_tool(tf, str(number), {"turn": 1, "offset": offset}, max_tokens=300)
            assert count_text(page) <= 300
            quoted = re.fullmatch(r".*\n.* turn 1 tool:(?: (.*)|\n(`+)\n((?s:.*))\n\2)\n(\[.*\])", page)
            read += quoted[1] or quoted[3]
            offset = int(more[1]) if (more := re.search(r"offset=(\d+)", quoted[4])) else None
        assert read == text + "."


def test_search_pages_through_matches_and_shows_the_matching_part_of_a_long_turn(tf):
    log = "line ok; " * 3000 + "parcel QX7-4418 went to Bergen; " + "line ok; " * 3000
    tf.append("c", [user(log), *(user(f"Tulip bed {n} needs water. " * 5) for n in range(12))])
    tf.append("other", user("Parcel QX7-4418 is a secret."))
    found = run_tool(tf, "c", '{"query": "where is QX7-4418", "turn": null, "offset": null}')
    assert "QX7-4418 went to Bergen" in found
    assert "read it with turn=1" in found
    assert "secret" not in found

    offset, seqs = 0, []
    while offset is not None:
        page = run_tool(tf, "c", {"query": "tulips", "offset": offset}, max_tokens=300)
        assert count_text(page) <= 300
        seqs += map(int, re.findall(r"turn (\d+) user", page))
        offset = int(more[1]) if (more := re.search(r"same query and offset=(\d+)", page)) else None
    assert sorted(seqs) == list(range(2, 14))


def test_a_search_does_not_find_earlier_searches(tf):
    tf.append("c", user("The locker code is 9914."))
    first = run_tool(tf, "c", {"query": "locker"})
    call = {"role": "assistant", "content": None, "tool_calls": [tool_call("a", TOOL_NAME, query="locker")]}
    tf.append("c", [call, {"role": "tool", "tool_call_id": "a", "content": first}])
    assert run_tool(tf, "c", {"query": "locker"}) == first
    assert run_tool(tf, "c", {"query": "zebra \0\ud83d ' ( *"}).startswith("No turn")


def test_bad_arguments_get_an_answer_that_the_model_can_act_on(tf):
    tf.append("c", user("Hello."))
    turns = [-1, 1.5, True, "one", [1], 2, 10**40, float("nan"), float("inf")]
    bad = [
        "",
        "{",
        "[" * 100_000,
        b"\xff",
        "[]",
        None,
        {},
        {"query": " "},
        {"query": 5},
        {"turn": 1, "offset": 99},
    ]
    for arguments in [*bad, {"turn": 1, "conversation_id": "other"}, *({"turn": turn} for turn in turns)]:
        assert re.fullmatch(r"Error: .{10,80} Send .*", run_tool(tf, "c", arguments)), arguments
    for arguments in ({"turn": "1"}, {"turn": 1.0, "query": ""}, {"query": "hello", "turn": 0}):
        assert "user: Hello." in run_tool(tf, "c", arguments)
    with pytest.raises(InvalidMessage):
        run_tool(tf, "", {"turn": 1})


def test_the_tool_gives_the_model_no_forgotten_fact(tf):
    acme = tf.tenant("acme")
    for client in (tf, acme):
        said = [user("I am allergic to peanuts. My locker number is 4471."), assistant("No peanuts, then.")]
        client.append("c", said)
    acme.forget(acme.facts("c")[0].id)
    calls = [{"turn": 1}, {"turn": 2}, {"query": "peanuts"}, {"query": "locker"}]
    answers = [run_tool(acme, "c", call) for call in calls]
    assert "peanuts" not in str(answers) and "4471" in answers[0]
    assert all("peanuts" in run_tool(tf, "c", call) for call in calls)


def test_the_async_runner_takes_either_client(tf, database_url):
    tf.append("c", user("Hello."))

    async def main():
        async with AsyncTurnfold(database_url) as client:
            with pytest.raises(InvalidSettings, match="sync call"):
                run_tool(client, "c", {"turn": 1})
            return [await run_tool_async(each, "c", json.dumps({"turn": 1})) for each in (tf, client)]

    assert asyncio.run(main()) == [run_tool(tf, "c", {"turn": 1})] * 2


def test_the_tail_is_replaced_whole_or_not_at_all(tf, sql):
    tf.append("c", chat(4))
    with pytest.raises(ConversationChanged):
        replace_tail(tf, "c", assistant("New."), after=1, last_seq=2)
    with pytest.raises(InvalidMessage):
        replace_tail(tf, "c", {"role": "asistant"}, after=3, last_seq=4)
    with pytest.raises(InvalidMessage, match="past last_seq"):
        replace_tail(tf, "c", assistant("New."), after=5, last_seq=4)
    # The insert fails after the rewind has run.
    sql("ALTER TABLE turnfold.turns ADD CHECK (message::text NOT LIKE '%Refused%')")
    with pytest.raises(TurnfoldError, match="23514"):
        replace_tail(tf, "c", assistant("Refused."), after=3, last_seq=4)
    assert tf.context("c").messages == chat(4)
    assert replace_tail(tf, "c", assistant("New."), after=1, last_seq=4) == 2
    assert tf.context("c").messages == [*chat(1), assistant("New.")]
