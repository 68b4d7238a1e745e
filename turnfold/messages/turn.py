"""A turn is one stored message."""

from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta, timezone
from functools import cache

from turnfold.formats import Message


@dataclass(frozen=True, slots=True, init=False)
class Turn:
    seq: int
    message: Message
    created_at: datetime | None = None  # in the speaker's offset, so that its date is the speaker's
    tokens: int = 0
    pinned: bool = False

    def __init__(
        self,
        seq: int,
        message: Message,
        created_at: datetime | None = None,
        tokens: int = 0,
        pinned: bool = False,
    ) -> None:
        # Every read makes dozens, and the generated constructor of a frozen class takes twice as long.
        _set_seq(self, seq)
        _set_message(self, message)
        _set_created_at(self, created_at)
        _set_tokens(self, tokens)
        _set_pinned(self, pinned)


_set_seq, _set_message, _set_created_at, _set_tokens, _set_pinned = (
    vars(Turn)[field.name].__set__ for field in fields(Turn)
)


def offset_of(moment: datetime) -> int:
    """Whole minutes east of UTC."""
    return int((moment.utcoffset() or timedelta()).total_seconds() / 60)


@cache
def zone_at(offset: int | None) -> timezone:
    return timezone(timedelta(minutes=offset)) if offset else UTC
