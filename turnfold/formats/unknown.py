"""Text under keys that a message's format does not have. It is read, so that no turn is covered unread."""

import re
from collections.abc import Iterator
from typing import Any

from turnfold.formats.base import Format, Message

# SQL's `is_empty_reply` has these two patterns too.
REASONING = re.compile(r"reasoning\w*|thinking\w*|\w*[sS]ignature|encrypted_\w*")
BOOKKEEPING = re.compile(
    r"role|type|name|tool_name|status|phase|channel|model|index|usage|annotations|langchain|extra_content"
    r"|cache_control|provider\w*|\w*[mM]etadata|\w*_reason|created_by"
    r"|_.*|(?:\w*_)?(?:uu)?id|\w*Id|\w*(?:_at|At)|date|time\w*"
)
_PROSE = re.compile(r"[^\W\d] \w|[^\0-\x7f]")
_DIGIT = re.compile(r"\d")


def unknown_text(message: Message, format: Format, *, has_own: bool) -> dict[str, Any]:
    """Beside a message's own text, a bare word is taken for a label."""
    if message.get("role") is None and "type" in message:
        return {}  # an item, which its format reads whole
    others = {k: v for k, v in message.items() if k != format.body and k not in format.keys}
    others = _without_reasoning(others)
    said = {key: value for key, value in others.items() if not BOOKKEEPING.fullmatch(key)}
    if has_own:
        return {
            key: value
            for key, value in said.items()
            if is_prose(value) or any(map(_DIGIT.search, _strings(value)))
        }
    said = {key: value for key, value in said.items() if any(map(str.strip, _strings(value)))}
    if said or format.body in message:
        return said
    return {key: value for key, value in others.items() if key != "name" and is_prose(value)}


def is_prose(value: Any) -> bool:
    return any(map(_PROSE.search, _strings(value)))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def _without_reasoning(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_reasoning(item) for key, item in value.items() if not REASONING.fullmatch(key)}
    return list(map(_without_reasoning, value)) if isinstance(value, list) else value
