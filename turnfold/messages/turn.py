"""A turn is one stored message."""

from dataclasses import dataclass
from datetime import datetime

from turnfold.formats import Message


@dataclass(frozen=True, slots=True)
class Turn:
    seq: int
    message: Message
    created_at: datetime | None = None
    tokens: int = 0
    pinned: bool = False
