"""A turn is one stored message."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta, timezone
from functools import cache
from typing import Any

from turnfold.formats import Message

Metadata = Mapping[str, Any]


@dataclass(frozen=True, slots=True, init=False)
class Turn:
    seq: int
    message: Message
    created_at: datetime | None = None  # in the speaker's offset, so that its date is the speaker's
    tokens: int = 0
    pinned: bool = False
    # Only `history` and `search` fill these, so no step can see them.
    id: str | None = field(default=None, compare=False)
    metadata: dict[str, Any] = field(default_factory=dict, compare=False)
    conversation: str | None = field(default=None, compare=False)

    def __init__(
        self,
        seq: int,
        message: Message,
        created_at: datetime | None = None,
        tokens: int = 0,
        pinned: bool = False,
        id: str | None = None,
        metadata: dict[str, Any] | None = None,
        conversation: str | None = None,
    ) -> None:
        # Every read makes dozens, and the generated constructor of a frozen class takes twice as long.
        _set_seq(self, seq)
        _set_message(self, message)
        _set_created_at(self, created_at)
        _set_tokens(self, tokens)
        _set_pinned(self, pinned)
        _set_id(self, id)
        _set_metadata(self, metadata or {})
        _set_conversation(self, conversation)


(
    _set_seq,
    _set_message,
    _set_created_at,
    _set_tokens,
    _set_pinned,
    _set_id,
    _set_metadata,
    _set_conversation,
) = (vars(Turn)[each.name].__set__ for each in fields(Turn))


def offset_of(moment: datetime) -> int:
    """Whole minutes east of UTC."""
    return int((moment.utcoffset() or timedelta()).total_seconds() / 60)


@cache
def zone_at(offset: int | None) -> timezone:
    return timezone(timedelta(minutes=offset)) if offset else UTC
