"""A chat of an Open WebUI export: messages by id, and the id at which the current branch ends."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from turnfold.formats import CHAT
from turnfold.formats.base import at
from turnfold.transfer.branches import NEWEST_BRANCH, OTHER_BRANCHES, whole_path_to
from turnfold.transfer.fields import Vocabulary
from turnfold.transfer.records import REASONING, Entry

_REASONING = re.compile(r'<details type="reasoning".*?(</details>\s*|\Z)', re.DOTALL)


def is_open_webui(conversation: dict[str, Any]) -> bool:
    """Older exports have no `chat` around the rest."""
    chat = conversation.get("chat", conversation)
    is_listed = chat is not conversation and isinstance(at(chat, "messages"), list)
    return is_listed or isinstance(at(chat, "history", "messages"), dict)


def read_open_webui(conversation: dict[str, Any], words: Vocabulary, notes: Counter[str]) -> Iterator[Entry]:
    chat = conversation.get("chat", conversation)
    if system := at(chat, "params", "system") or chat.get("system"):
        yield Entry({"role": "system", "content": system})
    for message in _current_branch(chat, notes):
        role = words.role(message["role"])
        content = message.get("content") or _output(message)
        if role == "assistant" and isinstance(content, str):
            content, count = _REASONING.subn("", content)
            if count:
                notes[REASONING] += count
        if files := [_file(file) for file in message.get("files") or []]:
            content = "\n".join(filter(None, [CHAT.text(content), *files]))
        if content:
            yield Entry({"role": role, "content": content}, message.get("timestamp"))
        else:
            notes["Messages without text were left out"] += 1


def _current_branch(chat: dict[str, Any], notes: Counter[str]) -> list[dict[str, Any]]:
    nodes, leaf = at(chat, "history", "messages"), at(chat, "history", "currentId")
    if not nodes:
        listed: list[dict[str, Any]] = chat.get("messages") or []
        if not any(message.get("parentId") for message in listed):
            return listed
        nodes = {message["id"]: message for message in listed}
    parents = {id: node.get("parentId") for id, node in nodes.items()}
    if not leaf:
        named = set(parents.values())
        leaves = [id for id in reversed(nodes) if id not in named]
        leaf = max(leaves or nodes, key=lambda id: nodes[id].get("timestamp") or 0)
        if len(leaves) > 1:
            notes[NEWEST_BRANCH] += 1
    path = whole_path_to(leaf, parents)
    if len(path) < len(nodes):
        notes[OTHER_BRANCHES] += len(nodes) - len(path)
    return [nodes[id] for id in path]


def _output(message: dict[str, Any]) -> str:
    """A reply that is kept only as Responses items."""
    return CHAT.text([item["content"] for item in message.get("output") or [] if item["type"] == "message"])


def _file(file: dict[str, Any]) -> str:
    is_image = file.get("type") == "image" or str(file.get("content_type")).startswith("image/")
    return "[image]" if is_image else f"[file: {file.get('name') or at(file, 'file', 'filename')}]"
