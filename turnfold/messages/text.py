"""A message as plain text, for summarizers, facts and the index."""

import re
from typing import Any, NamedTuple

from turnfold.formats import Format, Message, format_of, is_plain, role_of
from turnfold.formats.base import as_json
from turnfold.text.inline_reasoning import without_reasoning
from turnfold.text.storable import storable

_DATA_URL = re.compile(r"data:(\w{1,20})/[\w.+-]{1,100};base64,[A-Za-z0-9+/=_-]{64,}")
# Keys that say nothing of the conversation. Text under any other key that a format lacks is read.
_BOOKKEEPING = re.compile(
    r"role|type|name|tool_name|status|phase|channel|model|index|usage|annotations|langchain|extra_content"
    r"|reasoning\w*|thinking|signature|cache_control|provider\w*|\w*[mM]etadata|\w*_reason|created_by"
    r"|_.*|(?:\w*_)?(?:uu)?id|\w*Id|\w*(?:_at|At)|date|time\w*"
)


class Passage(NamedTuple):
    """`speaker` is user, assistant, system, call (the assistant calling a tool) or tool (a result)."""

    speaker: str
    text: str


def passages(message: Message) -> list[Passage]:
    """Each stretch of text with its true author. Media become placeholders; reasoning is left out."""
    format = format_of(message)
    speaker = "user" if message.get("role") == "user" else format.role(message)
    found = []
    for kind, value, _, name in format.parts(message):
        if kind == "call" and name:
            found.append(Passage("call", f"{name}({as_json(value)})"))
        elif text := format.text(value):
            found.append(Passage(speaker if kind == "text" else "tool", text))
    if unknown := _unknown(message, format):
        # Beside a message's own text, nothing shows who wrote this.
        text = format.text(unknown if found else list(unknown.values()))
        found.append(Passage("tool" if found else speaker, text))
    return [Passage(who, clean) for who, text in found if (clean := _clean(who, text))]


def plain_text(message: Message) -> str:
    if is_plain(message) and not message.get("refusal"):
        return _clean(message["role"], message["content"])  # a recall reads dozens of these
    return "\n".join(passage.text for passage in passages(message))


def speaker_name(message: Message) -> str:
    """The participant's `name` where the message gives one, else its role."""
    role, name = role_of(message), message.get("name")
    if role in ("user", "assistant") and "role" in message and isinstance(name, str) and name.strip():
        return " ".join(storable(name).split())[:64]
    return role


def _unknown(message: Message, format: Format) -> dict[str, Any]:
    if message.get("role") is None and format.body not in message:
        return {}  # an item, which its format reads whole
    others = ((key, value) for key, value in message.items() if key != format.body and key not in format.keys)
    return {key: value for key, value in others if not _BOOKKEEPING.fullmatch(key) and _has_text(value)}


def _has_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(value.strip())


def _clean(speaker: str, text: str) -> str:
    if speaker == "assistant":
        text = without_reasoning(text)
    return storable(_DATA_URL.sub(r"[\1]", text) if ";base64," in text else text)
