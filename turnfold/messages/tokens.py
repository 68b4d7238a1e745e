"""What a message costs: exact tokens for text, and estimates for media and sealed reasoning."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from turnfold.formats import Format, Message, format_of, is_plain
from turnfold.formats.base import ARGUMENTS, type_of
from turnfold.formats.media import Media
from turnfold.settings import Settings
from turnfold.text.tokens import Counter, count_text

MESSAGE_TOKENS = 4  # the role and the markers around a message

_TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
# Providers bill what these decrypt to, which is about a token for five characters.
_SEALED = frozenset(
    {"encrypted_content", "reasoningEncryptedContent", "signature", "thoughtSignature", "thought_signature"}
    | {"redactedContent", "redactedData"}
)
_SEALED_CHARACTERS_PER_TOKEN = 5


@dataclass(frozen=True)
class _WithMediaTokens:
    text: Counter
    media: Mapping[str, int]

    def __call__(self, text: str) -> int:
        return self.text(text)


def counter(settings: Settings, count: Counter | None = None) -> Counter:
    """`count` or o200k, with the settings' own figures for media if they give any."""
    media = settings.media_tokens
    return _WithMediaTokens(count or count_text, media) if media else count or count_text


def count_message(message: Message, count: Counter = count_text) -> int:
    """Text counts as itself, and structure such as a tool call as its JSON."""
    if len(message) == 2 and is_plain(message):
        return MESSAGE_TOKENS + count(message["content"])
    format = format_of(message)
    if media := format.media(message):
        return MESSAGE_TOKENS + _price(media, count)
    total = MESSAGE_TOKENS
    for key, value in format.billed(message).items():
        if key == "role" or value is None:
            continue
        if key in ARGUMENTS and not isinstance(value, str):
            total += count(_json(value))
        elif not isinstance(value, str):
            total += sum(
                _count_part(part, format, count) for part in (value if isinstance(value, list) else [value])
            )
        elif key in _SEALED:
            total += len(value) // _SEALED_CHARACTERS_PER_TOKEN
        else:
            total += count(value) + (key != "content")
    return total


def _count_part(part: Any, format: Format, count: Counter) -> int:
    prices: list[int] = []
    shape = _without_prose(part, format, count, prices)
    if shape is None:
        return sum(prices)
    return sum(prices) + count(_json(shape))


def _price(media: Media, count: Counter) -> int:
    return (count.media.get(media.kind) if isinstance(count, _WithMediaTokens) else None) or media.tokens


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _without_prose(value: Any, format: Format, count: Counter, prices: list[int]) -> Any:
    """Moves text, media and sealed data into `prices`, and returns the structure around them."""
    if isinstance(value, list):
        return [_without_prose(item, format, count, prices) for item in value]
    if not isinstance(value, dict):
        return value
    if media := format.media(value):
        prices.append(_price(media, count))
        return None
    if isinstance(value.get("text"), str) and len(value) == 1 + (type_of(value) in _TEXT_PARTS):
        prices.append(count(value["text"]) + 1)
        return None
    shape = {}
    for key, item in value.items():
        if not isinstance(item, str):
            shape[key] = item if key in ARGUMENTS else _without_prose(item, format, count, prices)
        elif key in _SEALED or (key == "data" and type_of(value) == "redacted_thinking"):
            prices.append(len(item) // _SEALED_CHARACTERS_PER_TOKEN)
        elif key in ("text", "content", "thinking", "arguments"):
            prices.append(count(item) + 2)
        else:
            shape[key] = item
    return shape
