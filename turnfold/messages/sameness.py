"""Whether a message that a client sent again is the one that is stored.

Clients rarely resend a message byte for byte. So only what it says counts: who speaks, the text, the media,
and the calls and results. Reasoning does not, since many clients drop it.

The proxy stores these digests. After a change to them, it takes each known history for a new one.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from turnfold.formats import Format, Message, format_of, is_plain, links, role_of
from turnfold.formats.base import ARGUMENTS, Data, Tie, at
from turnfold.formats.unknown import unknown_text
from turnfold.text.inline_reasoning import without_reasoning

# Of a block: what SDKs add and drop, and what says how to process it.
_UNSAID = frozenset(
    {"cache_control", "cacheControl", "cachePoint", "providerOptions", "providerMetadata"}
    | {"annotations", "citations", "logprobs", "parsed", "detail", "thoughtSignature", "thought_signature"}
)
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode


def digest(message: Message) -> bytes:
    """Equal for two messages that say the same. The message must have passed `check_message`."""
    if is_plain(message):
        role = message["role"]
        said: list[Any] = [text] if (text := _trimmed(message["content"], role)) else []
    else:
        role = role_of(message)
        said = list(filter(None, _said(message, role)))
    name = message.get("name") if role == "user" else None  # frameworks name a reply after it has come
    # The proxy digests a whole history for each request, and JSON would take most of that time.
    is_text = not name and len(said) == 1 and type(said[0]) is str
    written = f"{role}:{said[0]}" if is_text else _canonical([role, name or None, said])
    return hashlib.sha256(written.encode("utf-8", "surrogatepass")).digest()


def fits_blank(message: Message, blank: Message) -> bool:
    """Whether redaction could have left `blank` of this message. Only the role and the calls' ids tell."""
    own = format_of(message).redacted(message)
    return role_of(own) == role_of(blank) and links(own) == links(blank)


def _said(message: Message, role: str) -> list[Any]:
    if audio := at(message, "audio", "id"):
        message = {**message, "audio": {"transcript": str(audio)}}  # a spoken reply is sent back as its id
    format = format_of(message)
    if Tie.HIDES_CALLS in format.ties(message):
        return [{"stored by the provider": message.get("id")}]
    said: list[Any] = []
    calls: list[Any] = []  # apart, since clients differ in where they put a reply's text among its calls
    for kind, value, id, name in format.parts(message):
        if kind == "call":
            calls.append({"call": id, "name": name, "arguments": _arguments(value)})
        elif kind == "result":
            said.append({"result": id, "said": _joined(list(_pieces(value, format)), "tool")})
        elif kind in ("text", "attached"):
            said += _pieces(value, format)
    said = _joined(said, role) + calls
    return said or [unknown_text(message, format, has_own=False)]


def _pieces(value: Any, format: Format) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _pieces(item, format)
    elif isinstance(value, Data):
        yield value.value
    elif isinstance(value, dict):
        block = _bare(value)
        text = block.get("text", block.get("refusal"))
        if isinstance(text, str) and not format.media(value) and block.keys() <= {"type", "text", "refusal"}:
            yield text
        elif block.keys() - {"type"}:
            yield block
    elif value is not None:
        yield value


def _joined(pieces: list[Any], role: str) -> list[Any]:
    """Text counts the same in one piece or in several."""
    joined: list[Any] = []
    texts: list[str] = []
    for piece in [*pieces, None]:
        if isinstance(piece, str):
            texts.append(piece)
            continue
        joined += [each for each in (_trimmed("".join(texts), role), piece) if each not in ("", None)]
        texts = []
    return joined


def _trimmed(text: str, role: str) -> str:
    return (without_reasoning(text) if role == "assistant" else text).strip()


def _bare(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_bare, value))
    if not isinstance(value, dict):
        return value
    kept = {k: item if k in ARGUMENTS else _bare(item) for k, item in value.items() if k not in _UNSAID}
    return {key: item for key, item in kept.items() if item not in (None, "", [], {})}


def _arguments(value: Any) -> str:
    """Many clients parse a call's arguments, and write them out in their own way."""
    if isinstance(value, dict) and "parsed_arguments" in value:
        value = value.get("arguments")
    try:
        return _canonical((json.loads(value or "{}") if isinstance(value, str) else value) or {})
    except (ValueError, RecursionError):
        return str(value)
