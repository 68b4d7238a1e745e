"""Messages, scripted replies and checks that these tests share."""

import json
import re

from tests.support import ROOT
from tests.support.model import Reply


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def chat(count, start=1):
    """Turns `start` and on; the odd ones are the user's."""
    return [
        (user if n % 2 else assistant)(f"Turn {n} is about the garden.") for n in range(start, start + count)
    ]


def tool_call(id, name="lookup", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def calling(*calls):
    return Reply(message={"content": None, "tool_calls": list(calls)}, finish_reason="tool_calls")


def agent_script(request):
    """Calls `lookup` twice at once when asked to look something up, and otherwise answers."""
    last = request.messages[-1]
    if last["role"] == "user" and str(last["content"]).startswith("Look"):
        return calling(*(tool_call(f"call_{request.number}_{n}", order=f"A{n}") for n in (1, 2)))
    return Reply(text=f"Reply {request.number}.")


def responding(number, calls=None):
    """A reply of the Responses API: reasoning, then a message or a call."""
    item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
    item["content"] = [{"type": "output_text", "text": f"Reply {number}.", "annotations": []}]
    if calls:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"c{number}", "name": calls}
        item["arguments"] = '{"order": "A"}'
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "sealed"}
    head = {"id": f"resp_{number}", "object": "response", "status": "completed", "created_at": 1}
    return Reply(body={**head, "model": "m", "output": [reasoning, item]})


def streamed(*parts, finish="stop", **more):
    deltas = [({"role": "assistant", "content": part}, None) for part in parts]
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    choices = [{"index": 0, "delta": delta, "finish_reason": reason} for delta, reason in deltas]
    choices += [{"index": 0, "delta": {}, "finish_reason": finish}] * bool(finish)
    body = "".join(f"data: {json.dumps({**head, 'choices': [choice]})}\n\n" for choice in choices)
    return Reply(
        body=body + "data: [DONE]\n\n" * bool(finish), headers={"content-type": "text/event-stream"}, **more
    )


def assert_valid(messages):
    """Chat Completions' rule: results follow their call at once, and every call has one."""
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
    assert not waiting


def doc_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
