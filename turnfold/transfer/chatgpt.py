"""A conversation of a ChatGPT export: a tree of messages, of which one branch is current."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from turnfold.transfer.calls import calling, tool_call, tool_result
from turnfold.transfer.fields import Vocabulary
from turnfold.transfer.records import Entry, Unreadable, shown

_REASONING = ("thoughts", "reasoning_recap")
_TEXT_KEYS = (
    "text",
    "result",
    "summary",
    "content",
    "user_profile",
    "user_instructions",
    "model_set_context",
)
_CONTEXT = ("user_editable_context", "model_editable_context")


def read_chatgpt(conversation: dict[str, Any], words: Vocabulary, notes: Counter[str]) -> Iterator[Entry]:
    branch = _current_branch(conversation)
    if others := sum(bool(node.get("message")) for node in conversation["mapping"].values()) - len(branch):
        notes["Messages on other branches were left out"] += others
    said = []
    for message in branch:
        if message["content"].get("content_type") in _REASONING:
            notes["The model's reasoning was left out"] += 1
        elif (text := _text(message)).strip() or _role(message, words) == "tool":
            said.append((_role(message, words), text, message))

    at = calls = 0
    while at < len(said):
        role, text, message = said[at]
        is_call = role == "assistant" and message.get("recipient") not in (None, "all")
        start = end = at + (role != "tool")
        while (is_call or role == "tool") and end < len(said) and said[end][0] == "tool":
            end += 1
        at = end
        # A tool may answer in several messages, or unasked. A valid request has one call and one result.
        output = "\n".join(part for _, part, _ in said[start:end] if part.strip())
        if end > start and (is_call or output):
            calls += 1
            name, arguments = (
                (message["recipient"], text) if is_call else (message["author"].get("name"), None)
            )
            yield Entry(calling([tool_call(f"call_{calls}", name, arguments)]), message.get("create_time"))
            yield Entry(tool_result(f"call_{calls}", output), said[start][2].get("create_time"))
        elif role != "tool":
            yield Entry({"role": role, "content": text}, message.get("create_time"))


def _current_branch(conversation: dict[str, Any]) -> list[dict[str, Any]]:
    nodes = conversation["mapping"]
    node_id = conversation.get("current_node")
    if not node_id and nodes:
        leaves = nodes.keys() - {node.get("parent") for node in nodes.values()}
        if len(leaves) != 1:
            raise Unreadable("the conversation branches, and no current_node says which branch is current.")
        (node_id,) = leaves
    path: dict[str, Any] = {}
    while node_id:
        if node_id not in nodes or node_id in path:
            fault = "loops at" if node_id in path else "leads to the missing message"
            raise Unreadable(f"the current branch {fault} {shown(node_id)}. Export the data again.")
        path[node_id] = nodes[node_id].get("message")
        node_id = nodes[node_id].get("parent")
    return [message for message in reversed(path.values()) if message]


def _role(message: dict[str, Any], words: Vocabulary) -> str:
    """Custom instructions and memories are filed under other roles, but act as a system prompt."""
    if message["content"].get("content_type") in _CONTEXT:
        return "system"
    return words.role(message["author"]["role"])


def _text(message: dict[str, Any]) -> str:
    content, metadata = message["content"], message.get("metadata") or {}
    parts = [_part(part) for part in content.get("parts") or []]
    parts += [content[key] for key in _TEXT_KEYS if isinstance(content.get(key), str)]
    if not any(parts):
        parts = [v for v in (metadata.get("user_context_message_data") or {}).values() if isinstance(v, str)]
    for file in metadata.get("attachments") or []:
        if not str(file.get("mime_type") or file.get("mimeType")).startswith("image/"):
            parts.append(f"[file: {file.get('name')}]")
    if not parts and "parts" not in content and content.get("content_type") not in _CONTEXT:
        parts = [_part(content)]
    return "\n".join(filter(None, parts))


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return "" if part is None else str(part)
    if isinstance(part.get("text"), str):
        return str(part["text"])
    kind = str(part.get("content_type"))
    return f"[{next((media for media in ('image', 'audio') if media in kind), kind)}]"
