"""What a message is, in each provider's format. No other package looks inside one.

To add a format, write a subclass of `Format` in a file of its own, and list it in `FORMATS`.
"""

from turnfold.formats.anthropic import Anthropic
from turnfold.formats.base import Format, Message
from turnfold.formats.chat import Chat
from turnfold.formats.responses import Responses

__all__ = ["CHAT", "FORMATS", "Format", "Message", "format_of", "links", "role_of"]

CHAT = Chat()
# The first that recognizes a message reads it.
FORMATS: dict[str, Format] = {each.name: each for each in (Responses(), Anthropic(), CHAT)}


def format_of(message: Message) -> Format:
    if len(message) == 2 and type(message.get("content")) is str and "role" in message:
        return CHAT
    return next(each for each in FORMATS.values() if each.recognizes(message))


def role_of(message: Message) -> str:
    """Who produced a message: user, assistant, system or tool."""
    return format_of(message).role(message)


def links(message: Message) -> list[tuple[bool, str]]:
    """Each tool call (True) or result (False) in a message, with the id that pairs them."""
    parts = format_of(message).parts(message)
    return [(part.kind == "call", part.id) for part in parts if part.id is not None]
