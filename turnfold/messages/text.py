"""A message as plain text, for summarizers, facts and the index."""

import re
from typing import NamedTuple

from turnfold.formats import Message, format_of, is_plain, role_of
from turnfold.formats.base import as_json
from turnfold.formats.unknown import unknown_text
from turnfold.text.inline_reasoning import without_reasoning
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
            found.append(Passage("call", f"{name}({as_json(value)})"))
        elif text := format.text(value):
            found.append(Passage(speaker if kind == "text" else "tool", text))
    if unknown := unknown_text(message, format, has_own=bool(found)):
        # Beside a message's own text, nothing shows who wrote this.
        text = format.text(unknown if found else list(unknown.values()))
        found.append(Passage("tool" if found else speaker, text))
    reply = [text for who, text in found if who == "assistant"]
    if len(reply) > 1 and without_reasoning(whole := "\n".join(reply)) != whole:
        found = [Passage("assistant", whole), *(each for each in found if each.speaker != "assistant")]
    return [Passage(who, clean) for who, text in found if (clean := _clean(who, text))]


def plain_text(message: Message) -> str:
    if is_plain(message) and not message.get("refusal"):
        return _clean(message["role"], message["content"])  # a recall reads dozens of these
    return "\n".join(passage.text for passage in passages(message))


def speaker_name(message: Message) -> str:
    """The participant's `name` where the message gives one, else its role."""
    role, name = role_of(message), message.get("name")
    if role in ("user", "assistant") and "role" in message and isinstance(name, str):
        return " ".join(storable(name[:1024]).split())[:64] or role
    return role


def _clean(speaker: str, text: str) -> str:
    if speaker == "assistant":
        text = without_reasoning(text)
    return storable(_DATA_URL.sub(r"[\1]", text) if ";base64," in text else text)
