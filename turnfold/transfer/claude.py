"""A conversation of a Claude export, whose messages come in no reliable order."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from turnfold.formats import Message
from turnfold.transfer.branches import OTHER_BRANCHES, path_to
from turnfold.transfer.calls import calling, tool_call, tool_result
from turnfold.transfer.fields import Vocabulary
from turnfold.transfer.records import REASONING, Entry


def read_claude(conversation: dict[str, Any], words: Vocabulary, notes: Counter[str]) -> Iterator[Entry]:
    """Entries to be sorted by position where the export links its messages, else by time and row id."""
    messages = conversation["chat_messages"]
    branch = _current_branch(messages, conversation.get("current_leaf_message_uuid"))
    if branch and len(branch) < len(messages):
        notes[OTHER_BRANCHES] += len(messages) - len(branch)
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
    path = path_to(leaf, {id: message.get("parent_message_uuid") for id, message in by_id.items()})
    return [by_id[id] for id in path]


def _convert(role: str, message: dict[str, Any], notes: Counter[str]) -> Iterator[Message]:
    blocks = message.get("content") or []
    if not any(block.get("text") or block.get("type") == "tool_use" for block in blocks):
        blocks = [{"type": "text", "text": message.get("text")}]
    results: dict[Any, deque[Any]] = {}
    for block in blocks:
        if block.get("type") == "tool_result":
            results.setdefault(block.get("tool_use_id"), deque()).append(block)
    texts: list[str] = []
    for number, block in enumerate(blocks):
        if block.get("type") == "tool_use":
            # Older exports have no ids, and their results follow in the order of the calls.
            waiting = results.get(block.get("id")) or results.get(None)
            result = waiting.popleft() if waiting else {}
            call_id = block.get("id") or f"call_{str(message.get('uuid'))[-12:]}_{number}"
            yield calling([tool_call(call_id, block.get("name"), block.get("input"))], "\n\n".join(texts))
            yield tool_result(call_id, _result(result.get("content") or ""))
            texts = []
        elif block.get("type") == "thinking":
            notes[REASONING] += 1
        elif block.get("text"):
            texts.append(block["text"])
    files = {file.get("file_name"): "" for file in message.get("files") or []}
    attached = {file.get("file_name") for file in message.get("attachments") or []}
    texts += [f"[file: {name}]" for name in files if name and name not in attached]
    for file in message.get("attachments") or []:
        texts.append(f"[file: {file.get('file_name')}]\n{file.get('extracted_content') or ''}".rstrip())
    if texts:
        yield {"role": role, "content": "\n\n".join(texts)}


def _result(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("type") == "text" for p in content):
        return "\n".join(part["text"] for part in content)
    return content
