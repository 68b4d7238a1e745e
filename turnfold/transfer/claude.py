"""A conversation of a Claude export, whose messages come in no reliable order."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from turnfold.formats import Message
from turnfold.transfer.calls import calling, tool_call, tool_result
from turnfold.transfer.fields import Vocabulary
from turnfold.transfer.records import Entry, Unreadable, shown


def read_claude(conversation: dict[str, Any], words: Vocabulary, notes: Counter[str]) -> Iterator[Entry]:
    """Entries to be sorted by position where the export links its messages, else by time and row id."""
    messages = conversation["chat_messages"]
    branch = _current_branch(messages, conversation.get("current_leaf_message_uuid"))
    if branch and len(branch) < len(messages):
        notes["Messages on other branches were left out"] += len(messages) - len(branch)
    keeps_order = branch or not all(message.get("created_at") for message in messages)
    ties: Counter[tuple[str, str]] = Counter()
    for number, message in enumerate(branch or messages):
        role, time = words.role(message["sender"]), message.get("created_at")
        # A question and its answer share one time: the question goes first.
        ties[role, str(time)] += 1
        rank = 2 * ties[role, str(time)] + (role != "user")
        for part, converted in enumerate(_convert(role, message, notes)):
            yield Entry(converted, time, number if keeps_order else None, rank * 1_000_000 + part)


def _current_branch(messages: list[dict[str, Any]], leaf: str | None) -> list[dict[str, Any]] | None:
    by_id = {message.get("uuid"): message for message in messages}
    parents = {message.get("parent_message_uuid") for message in messages} - {None}
    if not parents & by_id.keys():
        return None
    if leaf not in by_id:
        leaves = [message for message in reversed(messages) if message["uuid"] not in parents]
        leaf = max(leaves or messages, key=lambda message: message.get("created_at") or "")["uuid"]
    path: dict[str, dict[str, Any]] = {}
    while leaf is not None and leaf in by_id:
        if leaf in path:
            raise Unreadable(f"the current branch loops at {shown(leaf)}. Export the data again.")
        path[leaf] = by_id[leaf]
        leaf = by_id[leaf].get("parent_message_uuid")
    return list(reversed(path.values()))


def _convert(role: str, message: dict[str, Any], notes: Counter[str]) -> Iterator[Message]:
    blocks = message.get("content") or []
    if not any(block.get("text") or block.get("type") == "tool_use" for block in blocks):
        blocks = [{"type": "text", "text": message.get("text")}]
    results = [block for block in blocks if block.get("type") == "tool_result"]
    texts: list[str] = []
    for number, block in enumerate(blocks):
        if block.get("type") == "tool_use":
            # Older exports have no ids, and their results follow in the order of the calls.
            result: Any = next((r for r in results if r.get("tool_use_id") in (block.get("id"), None)), {})
            results = [other for other in results if other is not result]
            call_id = block.get("id") or f"call_{str(message.get('uuid'))[-12:]}_{number}"
            yield calling([tool_call(call_id, block.get("name"), block.get("input"))], "\n\n".join(texts))
            yield tool_result(call_id, _result(result.get("content") or ""))
            texts = []
        elif block.get("type") == "thinking":
            notes["The model's reasoning was left out"] += 1
        elif block.get("text"):
            texts.append(block["text"])
    files = {file.get("file_name"): "" for file in message.get("files") or []}
    texts += [f"[file: {name}]" for name in files if name and not _attached(message, name)]
    for file in message.get("attachments") or []:
        texts.append(f"[file: {file.get('file_name')}]\n{file.get('extracted_content') or ''}".rstrip())
    if texts:
        yield {"role": role, "content": "\n\n".join(texts)}


def _attached(message: dict[str, Any], name: str) -> bool:
    return any(file.get("file_name") == name for file in message.get("attachments") or [])


def _result(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("type") == "text" for p in content):
        return "\n".join(part["text"] for part in content)
    return content
