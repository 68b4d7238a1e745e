"""OpenAI's own SDKs, with nothing changed but the address and the key."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import openai
import pytest

from tests.support import ROOT
from tests.support.chats import assistant, call, result, user
from tests.support.upstream import BREAK, EVENTS, Answer, event, failure
from turnfold.messages.sameness import digest

NODE = Path(__file__).parent / "node"
LOOKUP = call("a", "b")
LOOKUP["tool_calls"][0]["function"]["arguments"] = '{"parcel": "é 7"}'


def is_same(stored, expected):
    return list(map(digest, stored)) == list(map(digest, expected))


def test_the_python_sdk_streams_calls_tools_and_raises_the_right_errors(proxy, upstream):
    client = openai.OpenAI(base_url=proxy.url, api_key=proxy.key, max_retries=0)
    completions, messages = client.chat.completions, [user("Where is my parcel?")]
    tools = [{"type": "function", "function": {"name": "lookup", "parameters": {}, "strict": True}}]
    thought = {**assistant("In Oslo."), "reasoning_content": "Both agree."}
    refusal = {**assistant(None), "refusal": "I cannot."}
    upstream.queue(LOOKUP, thought, refusal, "Bye.")

    with completions.stream(model="m", messages=messages, tools=tools) as stream:
        messages += [stream.get_final_completion().choices[0].message, result("a"), result("b")]
    chunks = list(completions.create(model="m", messages=messages, stream=True))
    assert chunks[-1].usage.total_tokens == 10
    messages += [assistant("".join(c.choices[0].delta.content or "" for c in chunks[:-1])), user("Whose?")]
    with completions.stream(model="m", messages=messages) as stream:
        messages += [stream.get_final_completion().choices[0].message.model_dump(), user("Then bye.")]
    assert completions.create(model="m", messages=messages).choices[0].message.content == "Bye."
    [stored] = proxy.everything().values()
    assert stored[:7] == [messages[0], LOOKUP, *messages[2:4], thought, user("Whose?"), refusal]
    assert stored[7:] == [user("Then bye."), assistant("Bye.")]
    assert [model.id for model in client.models.list()] == ["scripted"]

    upstream.queue(failure(429), Answer([event({"content": "Half"}), BREAK], 200, EVENTS))
    for error, cause, options in [
        (openai.RateLimitError, "Scripted", {}),
        (openai.APIError, "connection to the upstream failed", {}),
        (openai.BadRequestError, "budget is 1", {"default_headers": {"X-Turnfold-Max-Tokens": "1"}}),
        (openai.AuthenticationError, "unknown", {"api_key": "wrong"}),
        (openai.PermissionDeniedError, "read-only", {"api_key": proxy.server.key(read_only=True)}),
    ]:
        with pytest.raises(error, match=cause):
            list(
                client.copy(**options).chat.completions.create(model="m", messages=messages[:1], stream=True)
            )


def test_the_node_sdk_runs_its_tool_loop_in_one_conversation(proxy, upstream):
    if not (shutil.which("node") and (NODE / "node_modules" / "openai").is_dir()):
        pytest.skip(f"needs Node.js, and `npm install --no-package-lock` in {NODE.relative_to(ROOT)}")
    upstream.queue(LOOKUP, "It is in Oslo.", failure(429), "Bye.")
    env = {**os.environ, "OPENAI_BASE_URL": proxy.url, "OPENAI_API_KEY": proxy.key}
    seen = json.loads(subprocess.check_output(["node", NODE / "chat.js"], env=env, timeout=120))
    assert (seen["answer"], seen["isRateLimit"]) == ("It is in Oslo.", True)
    [(id, stored)] = proxy.everything().items()
    results = [result(call_id, "In Oslo.") for call_id in "ab"]
    ending = [assistant("It is in Oslo."), user("Thanks."), assistant("Bye.")]
    assert id == seen["conversation"] and is_same(stored[1:], [LOOKUP, *results, *ending])


def test_the_pages_example_runs(proxy, monkeypatch):
    monkeypatch.setenv("TURNFOLD_KEY", proxy.key)
    page = (ROOT / "docs" / "proxy.md").read_text()
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    exec(re.sub(r"http://127.0.0.1:\d+/v1", proxy.url, code), {})
    assert proxy.tf.conversation("order-7").user == "ada"


def test_langchain_sends_its_replies_back_in_its_own_way_and_stays_in_one_conversation(proxy, upstream):
    from langchain_core.messages import HumanMessage, ToolMessage
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=proxy.url, api_key=proxy.key, max_retries=0)
    upstream.queue(LOOKUP, {**assistant("In Oslo."), "reasoning_content": "Both agree."}, "Bye.")
    messages = [HumanMessage("Where is my parcel?")]
    first, *rest = model.stream(messages)
    messages += [sum(rest, first), *(ToolMessage("ok", tool_call_id=id) for id in "ab")]
    messages += [model.invoke(messages), HumanMessage("Thanks.")]
    model.invoke(messages)
    [stored] = proxy.everything().values()
    ending = [assistant("In Oslo."), user("Thanks."), assistant("Bye.")]
    assert is_same(stored[1:], [LOOKUP, result("a"), result("b"), *ending])
