"""What a message is, in each provider's format. No other package looks inside one.

To add a format, write a subclass of `Format` in a file of its own, and list it in `FORMATS`.
"""

from collections.abc import Sequence

from turnfold.formats.anthropic import Anthropic
from turnfold.formats.base import Format, Message
from turnfold.formats.bedrock import Bedrock
from turnfold.formats.binary import restored
from turnfold.formats.chat import Chat
from turnfold.formats.gemini import Gemini
from turnfold.formats.responses import Responses
from turnfold.formats.unknown import unknown_text
from turnfold.formats.vercel import VercelModel, VercelUI

__all__ = ["CHAT", "FORMATS", "Format", "Message"]

# Stored with each summary. Raise it when text is read that was not before.
READER_VERSION = 2

CHAT = Chat()
# The first that recognizes a message reads it.
_IN_ORDER = (Responses(), Gemini(), VercelUI(), Bedrock(), VercelModel(), Anthropic(), CHAT)
FORMATS: dict[str, Format] = {each.name: each for each in _IN_ORDER}

_PLAIN_KEYS = frozenset({"role", "content", "name", "refusal", "annotations"})


def is_plain(message: Message) -> bool:
    """Whether it is only some text from the user, the assistant or the system, which needs no closer look."""
    content = message.get("content")
    return (
        type(content) is str
        and (len(message) == 2 or _PLAIN_KEYS.issuperset(message))
        and message.get("role") in ("user", "assistant", "system")
        and content != ""
        and not content.isspace()
    )


def format_of(message: Message) -> Format:
    return CHAT if is_plain(message) else next(each for each in _IN_ORDER if each.recognizes(message))


def format_for(newest: Sequence[Message], others: Sequence[Message], before: str) -> Format:
    """The format in which to write to a conversation. `before` names the one that it last had.

    The newest messages decide. A plain string shows no format, and then the only question is whether the
    conversation has ever had one that must open with the user.
    """
    for format in map(format_of, newest):
        if format.opens_with_user:
            return format
    opens_with_user = before != CHAT.name or any(format_of(each).opens_with_user for each in others)
    return FORMATS[Anthropic.name] if opens_with_user else CHAT


def as_written(message: Message) -> Message:
    """A stored message as the caller gave it: with bytes where it had them."""
    keys = format_of(message).binary_keys
    return dict(restored(message, keys)) if keys else message


def role_of(message: Message) -> str:
    """Who produced a message: user, assistant, system or tool."""
    return str(message["role"]) if is_plain(message) else format_of(message).role(message)


def links(message: Message) -> list[tuple[bool, str]]:
    """Each tool call (True) or result (False) in a message, with the id that pairs them."""
    parts = () if is_plain(message) else format_of(message).parts(message)
    return [(part.kind == "call", part.id) for part in parts if part.id is not None]


def has_signed_thinking(message: Message) -> bool:
    return not is_plain(message) and any(part.kind == "signed" for part in format_of(message).parts(message))


def is_empty_reply(message: Message) -> bool:
    """An aborted reply, which providers refuse to be sent."""
    if is_plain(message):
        return False
    format = format_of(message)
    if format.roles.get(message.get("role") or "") != "assistant":
        return False
    if unknown_text(message, format, has_own=False):
        return False
    parts = format.parts(message)
    return all(
        p.kind == "reasoning" or (p.kind == "text" and not format.text(p.value).strip()) for p in parts
    )
