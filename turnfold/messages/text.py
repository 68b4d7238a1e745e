"""A message as plain text, for summarizers, facts and the index."""

import json
import re
from typing import NamedTuple

from turnfold.formats import Message, format_of, role_of
from turnfold.text.storable import storable

_DATA_URL = re.compile(r"data:(\w{1,20})/[\w.+-]{1,100};base64,[A-Za-z0-9+/=_-]{64,}")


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
            arguments = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            found.append(Passage("call", f"{name}({arguments})"))
        else:
            found.append(Passage(speaker if kind == "text" else "tool", format.text(value)))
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
