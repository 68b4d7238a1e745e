"""A message as plain text, for summarizers, facts and the index."""

import json
import re
from typing import Any, NamedTuple

from turnfold.messages.shapes import ARGUMENTS, THINKING, media_kind, role_of, type_of
from turnfold.messages.turn import Message
from turnfold.text.storable import storable

_DATA_URL = re.compile(r"data:(\w{1,20})/[\w.+-]{1,100};base64,[A-Za-z0-9+/=_-]{64,}")
_NOT_CONTENT = frozenset(
    {"type", "role", "id", "call_id", "tool_use_id", "tool_call_id", "status", "cache_control"}
    | {"encrypted_content", "encrypted_index", "signature"}
)


class Passage(NamedTuple):
    """`speaker` is user, assistant, system, call (the assistant calling a tool) or tool (a result)."""

    speaker: str
    text: str


def passages(message: Message) -> list[Passage]:
    """Each stretch of text with its true author. Media become placeholders; reasoning is left out."""
    speaker = "user" if message.get("role") == "user" else role_of(message)
    content = message.get("content")
    found: list[Passage] = []
    if message.get("role") is None:
        found.append(_part(message, speaker))
    elif isinstance(content, list):
        found.extend(_part(part, speaker) for part in content)
    else:
        found.append(Passage(speaker, _flatten(content)))
    if isinstance(refusal := message.get("refusal"), str):
        found.append(Passage(speaker, refusal))
    if isinstance(audio := message.get("audio"), dict):
        found.append(Passage(speaker, _flatten(audio.get("transcript")) or "[audio]"))
    calls = message.get("tool_calls")
    for call in [*(calls if isinstance(calls, list) else []), message.get("function_call")]:
        if isinstance(call, dict):
            inner = call.get("function") or call.get("custom")
            found.append(_call(inner if isinstance(inner, dict) else call))
    return [Passage(who, _clean(text)) for who, text in found if text]


def plain_text(message: Message) -> str:
    return "\n".join(passage.text for passage in passages(message))


def speaker_name(message: Message) -> str:
    """The participant's `name` where the message gives one, else its role."""
    role, name = role_of(message), message.get("name")
    if role in ("user", "assistant") and "role" in message and isinstance(name, str) and name.strip():
        return " ".join(storable(name).split())[:64]
    return role


def _clean(text: str) -> str:
    return storable(_DATA_URL.sub(r"[\1]", text) if ";base64," in text else text)


def _part(part: Any, speaker: str) -> Passage:
    if not isinstance(part, dict):
        return Passage(speaker, _flatten(part))
    kind = type_of(part)
    if kind in THINKING or kind == "reasoning":
        return Passage(speaker, "")
    if media_kind(part):
        return Passage(speaker, _flatten(part))
    if kind.endswith(("tool_result", "_output")):
        return Passage("tool", _flatten(part.get("content", part.get("output", _content_of(part)))))
    if kind.endswith(("tool_use", "_call")):
        return _call(part)
    # An attached document or search result is someone else's words.
    return Passage("tool" if kind in ("document", "search_result") else speaker, _flatten(part))


def _call(call: dict[str, Any]) -> Passage:
    details = {key: value for key, value in _content_of(call).items() if key != "name"}
    arguments = next(iter(details.values())) if len(details) == 1 else details
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return Passage("call", f"{call.get('name') or type_of(call)}({text})")


def _flatten(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "\n".join(filter(None, map(_flatten, value)))
    if isinstance(value, dict):
        if kind := media_kind(value):
            return f"[{kind}]"
        for key in ("text", "refusal"):
            if isinstance(value.get(key), str) and type_of(value).endswith(key):
                return str(value[key])
        value = _content_of(value) if "type" in value else value
    return json.dumps(value, ensure_ascii=False) if value != {} else ""


def _content_of(part: dict[str, Any]) -> dict[str, Any]:
    return {
        key: item if key in ARGUMENTS else _bare(item)
        for key, item in part.items()
        if key not in _NOT_CONTENT and item is not None
    }


def _bare(value: Any) -> Any:
    if isinstance(value, list):
        return [_bare(item) for item in value]
    if not isinstance(value, dict):
        return value
    if kind := media_kind(value):
        return f"[{kind}]"
    return {key: _bare(item) for key, item in value.items() if not key.startswith("encrypted_")}
