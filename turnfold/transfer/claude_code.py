"""A Claude Code log: a tree of records, in which each block of a reply has a line of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from turnfold.formats import CHAT, Message, links
from turnfold.formats.base import at
from turnfold.transfer.branches import OTHER_BRANCHES, path_to
from turnfold.transfer.fields import is_parent
from turnfold.transfer.native import is_native
from turnfold.transfer.records import Entry, Session, Unreadable, note_record

_OWN_KEYS = ("parentUuid", "isSidechain", "parent_tool_use_id")
_NOT_SAID = ("isMeta", "isApiErrorMessage")


@dataclass(slots=True, eq=False)
class _Said:
    """A message, which may have been written over several lines."""

    line: int
    time: Any
    parts: list[Message]
    reply_id: Any = None

    def links(self, *, calls: bool) -> list[str]:
        return [id for part in self.parts for is_call, id in links(part) if is_call == calls]


@dataclass(slots=True)
class _Tree:
    parents: dict[str, str | None] = field(default_factory=dict)
    before: dict[str, str | None] = field(default_factory=dict)  # the record above each in the file
    said: dict[str, _Said] = field(default_factory=dict)
    reply: _Said | None = None  # the one that may go on


class ClaudeCodeLog:
    name = "Claude Code log"

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._trees: dict[tuple[str | None, str | None], _Tree] = defaultdict(_Tree)
        self._session: str | None = None

    @staticmethod
    def recognizes(record: dict[str, Any]) -> bool:
        if record.get("type") not in ("user", "assistant") or at(record, "message", "role") is None:
            return "parentUuid" in record and "isSidechain" in record and "role" not in record
        if any(key in record for key in _OWN_KEYS):
            return True
        # Without its links, only its ids tell it from a table's row.
        is_own = record.keys() >= {"uuid", "sessionId"} and not any(map(is_parent, record))
        return is_own or record.keys() <= {"type", "message", "uuid", "sessionId", "timestamp", "cwd"}

    def add(self, line: int, record: dict[str, Any]) -> None:
        message = _message(record)
        if message is None and "uuid" not in record:
            note_record(self._notes, record["type"])
            return
        self._session = _text(record.get("sessionId") or record.get("session_id")) or self._session
        is_aside = record.get("isSidechain") or record.get("parent_tool_use_id")
        tree = self._trees[self._session, str(record.get("agentId") or "agent") if is_aside else None]
        id = _text(record.get("uuid")) or f"record {len(tree.parents)}"
        if id in tree.parents:
            self._notes["Repeats of a record were left out"] += 1
            return
        tree.before[id] = next(reversed(tree.parents), None)
        tree.parents[id] = _parent(record, tree, tree.before[id])
        if message is None:
            note_record(self._notes, record["type"])
        elif record.get("isCompactSummary") and tree.said:
            self._notes["Summaries of messages that the log still holds were left out"] += 1
        elif any(map(record.get, _NOT_SAID)) or at(record, "message", "model") == "<synthetic>":
            self._notes["Messages that Claude Code wrote itself were left out"] += 1
        else:
            said = _Said(line, record.get("timestamp"), [message], at(record, "message", "id"))
            tree.said[id] = _joined(said, tree)

    def sessions(self) -> Iterator[Session]:
        for (session, agent), tree in self._trees.items():
            main = self._trees.get((session, None))
            if agent and main and main.said:
                self._notes["Messages of subagents were left out"] += len(set(tree.said.values()))
            elif tree.said:
                id = f"{session}:{agent}" if session and agent else session
                yield Session(id, list(self._entries(tree)))

    def _entries(self, tree: _Tree) -> Iterator[tuple[int, Entry]]:
        branch = self._branch(tree)
        left = dict.fromkeys(tree.said.values())
        # The results of parallel calls hang off the branch. One on the branch wins over them.
        results = {id: said for said in (*left, *branch) for id in said.links(calls=False)}
        for said in branch:
            if said not in left:
                continue
            del left[said]
            yield _entry([said])
            answers = {results[id] for id in said.links(calls=True) if id in results and results[id] in left}
            for answer in answers:
                del left[answer]
            if answers:
                yield _entry(sorted(answers, key=lambda answer: answer.line))
        if left:
            self._notes[OTHER_BRANCHES] += len(left)

    def _branch(self, tree: _Tree) -> list[_Said]:
        """The one that was written to last. Logs often name a parent that they never wrote."""
        lost = {id for id, parent in tree.parents.items() if parent and parent not in tree.parents}
        path = path_to(next(reversed(tree.said)), tree.parents | {id: tree.before[id] for id in lost})
        if gaps := len(lost.intersection(path[1:])):
            self._notes["Records whose parent is missing were put after the record above them"] += gaps
        return list(dict.fromkeys(tree.said[id] for id in path if id in tree.said))


def _message(record: dict[str, Any]) -> Message | None:
    """Without the model, the usage and the like, which the API does not take back."""
    attachment = record.get("attachment")
    if at(attachment, "type") == "queued_command" and at(attachment, "commandMode") in (None, "prompt"):
        return {"role": "user", "content": at(attachment, "prompt")}  # typed while a reply was under way
    message = record.get("message")
    if isinstance(message, dict) and "role" in message and is_native(message):
        return {"role": message["role"], "content": message["content"]} if "content" in message else message
    if record["type"] in ("user", "assistant"):
        raise Unreadable(f"this {record['type']} record holds no message. Remove the line.")
    return None


def _parent(record: dict[str, Any], tree: _Tree, above: str | None) -> str | None:
    if parent := _text(record.get("parentUuid")):
        return parent
    # A compaction starts a new chain, and names the end of the old one apart.
    if (logical := _text(record.get("logicalParentUuid"))) in tree.parents:
        return logical
    goes_on = logical or record.get("subtype") == "compact_boundary" or "parentUuid" not in record
    return above if goes_on else None


def _joined(said: _Said, tree: _Tree) -> _Said:
    """The lines of one reply share its id. Only results may stand between them."""
    if said.parts[0]["role"] != "assistant":
        tree.reply = tree.reply if said.links(calls=False) else None
    elif tree.reply and said.reply_id and said.reply_id == tree.reply.reply_id:
        tree.reply.parts += said.parts
        return tree.reply
    else:
        tree.reply = said
    return said


def _entry(group: list[_Said]) -> tuple[int, Entry]:
    parts = [part for said in group for part in said.parts]
    return group[0].line, Entry(parts[0] if len(parts) == 1 else CHAT.merged(parts), group[0].time)


def _text(value: Any) -> str | None:
    return None if value in (None, "") else str(value)
