"""Exact o200k token counts, offline."""

from collections.abc import Callable
from functools import cache
from typing import Any

import toktok

from turnfold.text.storable import encodable

Counter = Callable[[str], int]

_ENCODING = "o200k_base"


@cache
def _tokenizer() -> Any:
    # The public batch_count sets up threads on each call, which takes 50 times as long as counting a turn.
    return toktok._encoding(_ENCODING)


def count_text(text: str) -> int:
    try:
        return int(_tokenizer().count(text))
    except UnicodeEncodeError:
        return count_text(encodable(text))


def truncate_text(text: str, max_tokens: int) -> str:
    """The longest prefix of at most `max_tokens` o200k tokens."""
    try:
        return str(toktok.truncate(text, max(max_tokens, 0), _ENCODING)[0])
    except UnicodeEncodeError:
        return truncate_text(encodable(text), max_tokens)
