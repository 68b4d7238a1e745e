"""A conversation of a ChatGPT export: a tree of messages, of which one branch is current."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from turnfold.transfer.branches import OTHER_BRANCHES, whole_path_to
from turnfold.transfer.calls import calling, tool_call, tool_result
from turnfold.transfer.fields import Vocabulary
from turnfold.transfer.jsonstream import parse_json
from turnfold.transfer.records import REASONING, Entry, Unreadable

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
# The app draws a citation or a widget for each of these. A reply that was stopped may end inside one.
_MARK = re.compile(
    r"( ?)(?:\ue200([a-z_]+)\ue202([^\ue200\ue201]*)\ue201|\ue200[a-z_]+(?:\ue201|\ue202[\ue202A-Za-z0-9]*)"
    r"|【[\d:]+†[^【】\n]*】)(?=(\w?))"
)
_LOOSE_MARK = re.compile("[\ue200-\ue206]")


def read_chatgpt(conversation: dict[str, Any], words: Vocabulary, notes: Counter[str]) -> Iterator[Entry]:
    branch = _current_branch(conversation)
    if others := sum(bool(node.get("message")) for node in conversation["mapping"].values()) - len(branch):
        notes[OTHER_BRANCHES] += others
    said = []
    for message in branch:
        if message["content"].get("content_type") in _REASONING:
            notes[REASONING] += 1
            continue
        role = _role(message, words)
        text = _without_marks(_text(message), role, notes)
        if text.strip() or role == "tool":
            said.append((role, text, message))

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
    path = whole_path_to(node_id, {id: node.get("parent") for id, node in nodes.items()})
    return [message for id in path if (message := nodes[id].get("message"))]


def _without_marks(text: str, role: str, notes: Counter[str]) -> str:
    text, count = _MARK.subn(_label, text)
    if count:
        notes["ChatGPT's marks for citations and widgets were removed"] += count
    # What a user pastes may use the same characters as icons.
    return text if role == "user" else _LOOSE_MARK.sub("", text)


def _label(mark: re.Match[str]) -> str:
    """A name or a link's title is part of its sentence, and stays."""
    space, kind, body, next_letter = mark.groups("")
    label = ""
    if kind.endswith("entity"):
        names = parse_json(body)
        label = str(names[:2][-1]) if isinstance(names, list) and names else body
    elif kind in ("url", "link", "link_title", "video"):
        label, _, target = body.partition("\ue202")
        label += f" ({target})" if target.startswith("http") else ""
    return space + label if label or next_letter else ""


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
