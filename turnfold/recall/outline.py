"""The outline: six stored bytes a turn, which let ranking and packing work without reading any text."""

import math
import re
import struct
import zlib
from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime
from enum import IntFlag
from functools import lru_cache
from itertools import pairwise

from turnfold.messages.shapes import role_of
from turnfold.messages.text import speaker_name
from turnfold.messages.turn import Turn
from turnfold.recall.columns import changes, numbers
from turnfold.recall.terms import terms

PAGE_TURNS = 64
RECORD = struct.Struct(">BBHH")  # size, traits, speaker, day
# A size is stored on a logarithmic scale, which is true to 2% up to 62,000 tokens. 0 means no text.
TOKENS = [2 ** (size / 16) for size in range(256)]

_EPOCH = date(1970, 1, 1).toordinal()
_SAMPLE = 2000  # characters that the traits are read from


class Trait(IntFlag):
    MACHINE = 1  # a model or a tool wrote it
    ASKS = 2
    SELF = 4  # says "I" more than "you"
    OTHER = 8  # says "you" more than "I"
    TIMED = 16
    SPECIFIC = 32  # holds a name, a title or a number
    RULE = 64
    REPORTS = 128  # tells of something that the speaker did


_SELF = re.compile(r"\b(?:i|my|me|we|our)\b|[我私僕]")
_OTHER = re.compile(r"\byour?\b|[你您]")
_TIMED = re.compile(
    r"\b(?:(?:yester|to|mon|tues|wednes|thurs|fri|satur|sun)day|tomorrow|tonight|ago|recently|lately|last|next"
    r"|since|weekend|(?:week|month|year)s?)\b|[昨今明去][天日年]|[上下][周个]|[先来][週月]"
)
_SPECIFIC = re.compile(r"[a-z] (?:[\"“]\w|[A-Z]\w)|\d")
_GREETING = re.compile(r"\b(?:hey|hi|hello|thanks|wow|yeah|bye) \w+", re.IGNORECASE)
_REPORTS = re.compile(
    r"\b(?:i|we)(?:['’]ve| have)? (?:\w+ly |just |also |even )?"
    r"(?:\w+ed|went|got|had|took|made|saw|met|did|been|bought|found|won|lost|was|were)\b"
)
_RULE = re.compile(r"\b(?:always|never|prefer|must|from now on)\b")


def record(turn: Turn, text: str, tokens: int) -> bytes:
    """`tokens` is what quoting the turn costs."""
    role, name = role_of(turn.message), speaker_name(turn.message)
    size = max(1, min(255, round(16 * math.log2(tokens + 1)))) if text.strip() else 0
    traits = _traits(text, machine=role != "user" and name == role, user=role == "user")
    return RECORD.pack(size, traits, 0 if name == role else _speaker(name), day_number(turn.created_at))


def _traits(text: str, *, machine: bool, user: bool) -> int:
    start, end = text[:_SAMPLE], text[-200:]
    lower = start.lower()
    own, other = len(_SELF.findall(lower)), len(_OTHER.findall(lower))
    found = (
        (Trait.MACHINE, machine),
        (Trait.ASKS, "?" in end or "？" in end),
        (Trait.SELF, own > other),
        (Trait.OTHER, other > own),
        (Trait.TIMED, _TIMED.search(lower)),
        (Trait.SPECIFIC, _SPECIFIC.search(_GREETING.sub("", start))),
        (Trait.RULE, user and _RULE.search(lower)),
        (Trait.REPORTS, _REPORTS.search(lower)),
    )
    return sum(trait for trait, present in found if present)


@lru_cache(maxsize=1024)
def _speaker(name: str) -> int:
    """People are asked about by their first name."""
    first = terms(name.replace("_", " "))[:1]
    return speaker_key(first[0]) if first else 0


def speaker_key(term: str) -> int:
    return zlib.crc32(term.encode()) % 0xFFFF + 1


def utc_date(moment: datetime) -> date:
    try:
        return (moment.astimezone(UTC) if moment.tzinfo else moment).date()
    except OverflowError:
        return moment.date()


def day_number(moment: datetime | None) -> int:
    return max(0, min(0xFFFF, utc_date(moment).toordinal() - _EPOCH)) if moment else 0


def day_date(number: int) -> date:
    return date.fromordinal(number + _EPOCH)


class Outline:
    """Some pages of a conversation, end to end. A *place* is an offset into them."""

    def __init__(self, pages: Sequence[int], records: bytes) -> None:
        self.pages = pages
        self.sizes, self.traits, *self._halves = (records[at :: RECORD.size] for at in range(RECORD.size))
        self.days = numbers("H", records)[2::3]
        self._speakers = numbers("H", records)[1::3]

    def __len__(self) -> int:
        return len(self.sizes)

    def is_first(self, turns: int) -> bool:
        """Whether it holds exactly the first `turns` turns, so that a place is a turn's number less one."""
        return len(self) == turns == self.seq(turns - 1)

    def seq(self, place: int) -> int:
        return self.pages[place // PAGE_TURNS] * PAGE_TURNS + place % PAGE_TURNS + 1

    def speakers(self) -> set[int]:
        named = any(half.strip(b"\0") for half in self._halves[:2])
        return set(self._speakers) if named else set()

    def spoken_by(self, speakers: Collection[int]) -> bytes:
        return bytes(map(speakers.__contains__, self._speakers))

    def day_spans(self) -> list[tuple[int, int]]:
        """Where each stretch of turns of one day starts and ends."""
        return list(pairwise([0, *changes(*self._halves[2:]), len(self)]))
