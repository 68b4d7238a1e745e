"""The marks that end a cached prefix, as Anthropic, Bedrock and the Vercel AI SDK spell them."""

from typing import Any

from turnfold.formats.base import Message

_MARKS = ("cache_control", "cacheControl", "cachePoint")
_HOLDERS = (
    "content",
    "parts",
    "tool_calls",
    "providerOptions",
    "providerMetadata",
    "anthropic",
    "bedrock",
    "openrouter",
)


def count_marks(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(count_marks, value))
    if not isinstance(value, dict):
        return 0
    return sum(isinstance(value.get(key), dict) for key in _MARKS) + sum(
        count_marks(value[key]) for key in _HOLDERS if key in value
    )


def without_marks(message: Message, count: int) -> Message:
    """A copy without its first `count` marks."""

    def without(value: Any) -> Any:
        nonlocal count
        if isinstance(value, list):
            # Bedrock's mark is a block of its own.
            return [kept for item in value if (kept := without(item)) != {} or item == {}]
        if not isinstance(value, dict):
            return value
        rest = {}
        for key, item in value.items():
            if count and key in _MARKS and isinstance(item, dict):
                count -= 1
            else:
                rest[key] = without(item) if key in _HOLDERS else item
        return rest

    return dict(without(message))
