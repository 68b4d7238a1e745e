"""Changed copies of a message that are still valid in a request."""

from collections.abc import Callable
from typing import Any

from turnfold.messages.shapes import THINKING, blocks, role_of, type_of
from turnfold.messages.turn import Message

REDACTED = "[redacted]"

# What pairs, orders or types a message, as opposed to what it says.
_STRUCTURE = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "approval_request_id"}
    | {"status", "phase", "execution", "namespace", "server_label", "server_name"}
)


def with_results(message: Message, rewrite: Callable[[Any], Any]) -> Message:
    """Passes the content of each client tool result through `rewrite`."""
    role = message.get("role")
    if role_of(message) != "tool":
        return message
    if role == "user":
        content = [
            {**block, "content": rewrite(block["content"])}
            if isinstance(block, dict) and type_of(block) == "tool_result" and "content" in block
            else block
            for block in message["content"]
        ]
        return {**message, "content": content}
    key = "output" if role is None else "content"
    # Other outputs, such as a screenshot or a shell's, have a fixed shape that a note would break.
    takes_text = role is not None or type_of(message) in ("function_call_output", "custom_tool_call_output")
    if key in message and (takes_text or isinstance(message[key], str)):
        return {**message, key: rewrite(message[key])}
    return message


def without_thinking(message: Message) -> Message:
    if not any(type_of(block) in THINKING for block in blocks(message)):
        return message
    kept = [b for b in message["content"] if not (isinstance(b, dict) and type_of(b) in THINKING)]
    return {**message, "content": kept}


def redacted(message: Message) -> Message:
    """Erases all that a message says, and keeps the ids and tool names that its group needs."""
    if message.get("role") is None:
        return dict(_blank(message, named=True))
    shell = {key: value for key, value in message.items() if key in _STRUCTURE and isinstance(value, str)}
    if message["role"] == "function":
        shell["name"] = message.get("name", "")
    tool_blocks = [_redacted_block(block) for block in blocks(message) if _is_tool_block(block)]
    content: Any = REDACTED
    if tool_blocks:
        content = tool_blocks
    elif type_of(message) == "message" and message["role"] == "assistant" and "id" in message:
        content = [{"type": "output_text", "text": REDACTED, "annotations": []}]
    calls: Message = {
        key: _blank(message[key], named=True) for key in ("tool_calls", "function_call") if key in message
    }
    return {**shell, "content": content, **calls}


def _is_tool_block(block: dict[str, Any]) -> bool:
    return type_of(block) in ("tool_use", "tool_result")


def _redacted_block(block: dict[str, Any]) -> dict[str, Any]:
    if type_of(block) == "tool_use":
        return {"type": "tool_use", "id": block.get("id"), "name": block.get("name"), "input": {}}
    return {"type": "tool_result", "tool_use_id": block.get("tool_use_id"), "content": REDACTED}


def _blank(value: Any, *, named: bool) -> Any:
    """`named` marks the levels whose keys and `name` are the protocol's, not the user's."""
    if isinstance(value, list):
        return [_blank(item, named=named) for item in value if isinstance(item, dict)] if named else []
    if not isinstance(value, dict):
        return REDACTED if isinstance(value, str) else value if isinstance(value, bool) else None
    blank: dict[str, Any] = {}
    for key, item in value.items():
        if isinstance(item, str) and (key == "type" or (named and (key in _STRUCTURE or key == "name"))):
            blank[key] = item
        elif not named or key == "encrypted_content":
            continue
        elif key == "arguments":
            blank[key] = "{}" if isinstance(item, str) else {}
        elif key == "output" and type_of(value) == "function_call_output":
            blank[key] = REDACTED
        else:
            blank[key] = _blank(item, named=key in ("function", "custom"))
    return blank
