"""A turn is one stored message."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import cache

from turnfold.formats import Message


@dataclass(frozen=True, slots=True)
class Turn:
    seq: int
    message: Message
    created_at: datetime | None = None  # in the speaker's offset, so that its date is the speaker's
    tokens: int = 0
    pinned: bool = False


def offset_of(moment: datetime) -> int:
    """Whole minutes east of UTC."""
    return int((moment.utcoffset() or timedelta()).total_seconds() / 60)


@cache
def zone_at(offset: int | None) -> timezone:
    return timezone(timedelta(minutes=offset)) if offset else UTC
