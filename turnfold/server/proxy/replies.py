"""Reads the reply that is to be stored from a completion, whole or streamed. It is the first choice."""

import json
import re
from typing import Any

from turnfold.formats import Message, is_empty_reply

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r|\n\r\n")
_LONGEST_END = 4
# Some servers repeat these in every chunk, where all other text comes in pieces.
_LABELS = frozenset({"role", "type", "id", "name", "format"})


def whole_reply(body: bytes) -> Message | None:
    completion = _parsed(body)
    if completion is None or completion.get("error"):
        return None
    first = next((choice for choice in _choices(completion) if not choice.get("index")), None)
    return None if first is None or _has_failed(first) else _worth_storing(first.get("message"))


class StreamedReply:
    """Takes a stream's bytes, and gives back those that may go on to the client, unchanged.

    A client may send its next request as soon as it sees the last finish reason. So that event, and all
    after it, are held until the reply is stored.
    """

    def __init__(self, choices: int) -> None:
        self.is_done = False
        self.has_failed = False
        self._choices = choices
        self._finished: set[int] = set()
        self._message: Message = {}
        self._partial = bytearray()
        self._held: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        start, searched = 0, max(0, len(self._partial) - _LONGEST_END)
        self._partial += data
        passed: list[bytes] = []
        for end in [found.end() for found in _EVENT_END.finditer(self._partial, searched)]:
            self._read(event := bytes(self._partial[start:end]))
            is_ending = self.is_done or len(self._finished) >= self._choices
            (self._held if is_ending else passed).append(event)
            start = end
        del self._partial[:start]
        return b"".join(passed)

    def end(self) -> tuple[Message | None, bytes]:
        """Once the stream has ended in good order: the reply if it is whole, and the rest of the bytes."""
        self._read(bytes(self._partial))
        rest = b"".join([*self._held, self._partial])
        if self.has_failed or 0 not in self._finished:
            return None, rest
        calls = self._message.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            if isinstance(call, dict):
                call.pop("index", None)
        return _worth_storing({"role": "assistant", "content": None} | self._message), rest

    def _read(self, event: bytes) -> None:
        lines = event.splitlines()
        data = b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()
        if data == b"[DONE]":
            self.is_done = True
        elif b"event: error" in lines:
            self.has_failed = True
        elif data:
            chunk = _parsed(data)
            if chunk is None or chunk.get("error"):
                self.has_failed = True
            for choice in _choices(chunk or {}):
                self._add(choice)

    def _add(self, choice: dict[str, Any]) -> None:
        index = choice.get("index") or 0
        if not isinstance(index, int) or _has_failed(choice):
            self.has_failed = True
            return
        if index == 0 and isinstance(choice.get("delta"), dict):
            _merge(self._message, choice["delta"])
        if choice.get("finish_reason"):
            self._finished.add(index)


def _merge(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, piece in delta.items():
        if piece is None:
            continue
        had = whole.get(key)
        if isinstance(piece, str) and isinstance(had, str):
            if key not in _LABELS or (key == "name" and piece != had) or not had:
                whole[key] = None  # with no other reference, Python extends a long text in place
                had += piece
                whole[key] = had
        elif isinstance(piece, dict) and isinstance(had, dict):
            _merge(had, piece)
        elif isinstance(piece, list) and (piece or key not in whole):
            whole[key] = items = had if isinstance(had, list) else []
            for item in piece:
                earlier = _continued(items, item, is_call=key == "tool_calls")
                items.append(item) if earlier is None else _merge(earlier, item)
        elif not isinstance(piece, list) and (piece != "" or had is None):
            whole[key] = piece


def _continued(items: list[Any], piece: object, *, is_call: bool) -> dict[str, Any] | None:
    """Some servers give every call the index 0, or none. A new id then begins a new call."""
    if not isinstance(piece, dict) or not (is_call or "index" in piece):
        return None
    for item in reversed(items):
        if isinstance(item, dict) and all(
            piece.get(key) in (None, "") or item.get(key) in (None, "", piece[key])
            for key in ("index", "id", "type")
        ):
            return item
    return None


def _parsed(data: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _choices(completion: dict[str, Any]) -> list[dict[str, Any]]:
    choices = completion.get("choices")
    return [choice for choice in choices if isinstance(choice, dict)] if isinstance(choices, list) else []


def _has_failed(choice: dict[str, Any]) -> bool:
    return bool(choice.get("error")) or choice.get("finish_reason") == "error"


def _worth_storing(message: object) -> Message | None:
    if not isinstance(message, dict):
        return None
    reply = message if message.get("role") == "assistant" else {**message, "role": "assistant"}
    return None if is_empty_reply(reply) else reply
