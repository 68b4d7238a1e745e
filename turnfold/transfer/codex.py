"""A Codex rollout: one record a line, of which only the Responses items are messages."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from turnfold.formats import CHAT, Message
from turnfold.transfer.branches import OTHER_BRANCHES
from turnfold.transfer.native import is_native
from turnfold.transfer.records import Entry, Session, Unreadable, note_record

_RECORDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
# Codex sends these under the user's role, and does not count them when it takes turns back.
_NOT_TYPED = re.compile(r"\s*(<(\w+_\w+|skill)[ >]|# AGENTS\.md instructions)")


class CodexLog:
    name = "Codex log"

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._sessions = [Session(None, [])]
        self._questions: list[int] = []  # where each of the user's turns starts

    @staticmethod
    def recognizes(record: dict[str, Any]) -> bool:
        return record.get("type") in _RECORDS and isinstance(record.get("payload"), dict)

    def add(self, line: int, record: dict[str, Any]) -> None:
        kind, payload = record["type"], record.get("payload")
        if not isinstance(payload, dict):
            if kind == "response_item":
                raise Unreadable("this response_item has no payload. Remove the line.")
            payload = {}
        if kind == "response_item" and is_native(payload):
            entries = self._sessions[-1].entries
            if _is_question(payload):
                self._questions.append(len(entries))
            entries.append((line, Entry(payload, record.get("timestamp"))))
            return
        if kind == "response_item" and ("role" in payload or payload.get("type") == "message"):
            raise Unreadable("this message lacks its content or a known role. Correct or remove the line.")
        if kind == "session_meta":
            self._open(payload.get("id"))
        elif payload.get("type") == "thread_rolled_back":
            self._roll_back(payload.get("num_turns"))
        note_record(self._notes, payload.get("type") if kind == "response_item" else kind)

    def sessions(self) -> Iterator[Session]:
        return iter(self._sessions)

    def _open(self, id: Any) -> None:
        """A fork repeats its origin's record after its own, so the first id holds."""
        last = self._sessions[-1]
        if last.entries and id != last.id:
            self._sessions.append(Session(id, []))
            self._questions = []
        elif last.id is None:
            self._sessions[-1] = last._replace(id=id)

    def _roll_back(self, turns: Any) -> None:
        if not isinstance(turns, int) or turns < 0:
            raise Unreadable("this rollback does not say how many turns it takes back. Remove the line.")
        if turns := min(turns, len(self._questions)):
            entries, start = self._sessions[-1].entries, self._questions[-turns]
            self._notes[OTHER_BRANCHES] += len(entries) - start
            del entries[start:], self._questions[-turns:]


def _is_question(item: Message) -> bool:
    return item.get("role") == "user" and not _NOT_TYPED.match(CHAT.text(item.get("content")))
