"""ShareGPT turns, whose function calls and observations carry no ids."""

from collections import deque
from typing import Any

from turnfold.transfer.calls import calling, tool_call, tool_result
from turnfold.transfer.jsonstream import parse_json
from turnfold.transfer.records import Entry, Unreadable

_CALLS = ("function_call", "tool_call", "function-call")
_RESULTS = ("observation", "function_response", "tool_response", "function-response", "tool", "function")


class ShareGptCalls:
    """Pairs the calls and results of one conversation. Ids count up, so every run gives the same ones."""

    def __init__(self) -> None:
        self._made = 0
        self._open: deque[str] = deque()

    def read(self, row: dict[str, Any]) -> list[Entry] | None:
        """None for a turn that is neither a call nor a result."""
        speaker = str(row.get("from", row.get("role"))).strip().casefold()
        value = row.get("value", row.get("content"))
        if speaker in _CALLS:
            return [Entry(calling(self._calls(value)))]
        if speaker not in _RESULTS or (speaker in ("tool", "function") and "from" not in row):
            self._open.clear()
            return None
        entries = []
        if not self._open:
            # The call was written into the assistant's text, and a result may not stand alone.
            entries.append(Entry(calling(self._calls({"name": row.get("name") or "tool"}))))
        results = parse_json(value) if isinstance(value, str) else value
        if len(self._open) == 1 or not isinstance(results, list) or len(results) != len(self._open):
            results = [value]
        return entries + [Entry(tool_result(self._open.popleft(), result)) for result in results]

    def _calls(self, value: Any) -> list[dict[str, Any]]:
        parsed = parse_json(value) if isinstance(value, str) else value
        calls = parsed if isinstance(parsed, list) and parsed else [parsed]
        if not all(isinstance(call, dict) and call.get("name") for call in calls):
            raise Unreadable('a function call must be JSON like {"name": "search", "arguments": {}}.')
        self._open = deque(f"call_{self._made + n}" for n in range(1, len(calls) + 1))
        self._made += len(calls)
        return [
            tool_call(call_id, call["name"], call.get("arguments", call.get("parameters")))
            for call_id, call in zip(self._open, calls, strict=True)
        ]
