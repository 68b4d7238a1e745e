"""Builds Chat Completions tool calls for sources that record them in a way of their own."""

import json
import re
from typing import Any

from turnfold.formats import Message
from turnfold.transfer.jsonstream import parse_json


def tool_call(call_id: str, name: Any, arguments: Any) -> dict[str, Any]:
    """Providers want a name of a few safe characters, and arguments that are a JSON object."""
    if not (isinstance(arguments, str) and isinstance(parse_json(arguments), dict)):
        if not isinstance(arguments, dict):
            arguments = {} if arguments in (None, "") else {"input": arguments}
        arguments = json.dumps(arguments, ensure_ascii=False)
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", str(name or "tool"))[:64]
    return {"id": call_id, "type": "function", "function": {"name": safe, "arguments": arguments}}


def calling(calls: list[dict[str, Any]], text: str | None = None) -> Message:
    return {"role": "assistant", "content": text or None, "tool_calls": calls}


def tool_result(call_id: str, content: Any) -> Message:
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call_id, "content": text}
