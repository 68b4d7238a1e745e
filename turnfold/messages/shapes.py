"""What a message is, in Chat Completions, Responses or Anthropic form."""

from typing import Any

from turnfold.messages.turn import Message

ROLES = ("user", "assistant", "system", "developer", "tool", "function")
THINKING = frozenset({"thinking", "redacted_thinking"})

_IMAGES = frozenset({"image", "image_url", "input_image", "computer_screenshot"})
_FILES = frozenset({"file", "input_file", "document"})
_AUDIO = frozenset({"audio", "input_audio", "output_audio"})
_PAYLOADS = frozenset(
    {"source", "data", "image", "image_url", "file", "file_id", "file_data", "file_url"}
    | {"audio", "input_audio", "result", "url"}
)
ARGUMENTS = ("input", "arguments")  # a model wrote these, so nothing in them is media
_ANTHROPIC = THINKING | {"tool_use", "tool_result", "server_tool_use", "mcp_tool_use", "container_upload"}


def type_of(value: dict[str, Any]) -> str:
    kind = value.get("type")
    return kind if isinstance(kind, str) else ""


def blocks(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def role_of(message: Message) -> str:
    """Who produced a message: user, assistant, system or tool.

    Anthropic sends tool results under the user role, and most Responses items have no role at all.
    """
    role = message.get("role")
    if role == "user":
        content = message.get("content")
        if isinstance(content, list) and any(type_of(b) == "tool_result" for b in blocks(message)):
            return "tool"
        return "user"
    if role is None:
        return "tool" if type_of(message).endswith(("_output", "_response")) else "assistant"
    if role in ("system", "developer"):
        return "system"
    return "assistant" if role == "assistant" else "tool"


def media_kind(part: dict[str, Any]) -> str | None:
    """Names a part that the provider bills as an image, file or audio, not as its JSON."""
    if "role" in part or _PAYLOADS.isdisjoint(part):
        return None
    kind = type_of(part)
    if kind in _IMAGES or (kind == "image_generation_call" and part.get("result")):
        return "image"
    if kind in _AUDIO or (not kind and "transcript" in part and "data" in part):
        return "audio"
    if kind in _FILES:
        source = part.get("source")
        return None if isinstance(source, dict) and type_of(source) in ("text", "content") else "file"
    return None


def is_anthropic(message: Message) -> bool:
    """A false yes is harmless: it only gives the summary the user role, which every provider accepts."""
    for block in blocks(message):
        kind = type_of(block)
        if kind in _ANTHROPIC or "source" in block or "cache_control" in block:
            return True
        if kind == "text" and message.get("role") == "assistant":
            return True
    return False
