"""The outline: six stored bytes a turn, which let ranking and packing work without reading any text."""

import math
import re
import struct
import zlib
from collections.abc import Collection, Sequence
from datetime import date
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

from turnfold.formats import Message, role_of
from turnfold.messages.text import speaker_name
from turnfold.messages.turn import Turn
from turnfold.recall.columns import changes, numbers
from turnfold.recall.terms import terms
from turnfold.text.calendar import WEEKDAYS
from turnfold.text.lists import entries

PAGE_TURNS = 64
RECORD = struct.Struct(">BBHH")  # size, traits, speaker, day
# A size is stored on a logarithmic scale, which is true to 2% up to 62,000 tokens. 0 means no text.
TOKENS = [2 ** (size / 16) for size in range(256)]

_EPOCH = date(1970, 1, 1).toordinal()
_SAMPLE = 2000  # characters that the traits are read from


class Trait(IntEnum):
    MACHINE = 1  # a model or a tool wrote it
    ASKS = 2
    SELF = 4  # says "I" more than "you"
    OTHER = 8  # says "you" more than "I"
    TIMED = 16
    SPECIFIC = 32  # holds a name, a title or a number
    RULE = 64
    REPORTS = 128  # tells of something that the speaker did


# Words are compared as bytes, in which everything but a to z has become a space.
_SPACES = bytes(code if chr(code).islower() and code < 128 else 32 for code in range(256))
_WORDS = {name: words.encode().split() for name, words in entries("traits").items()}
_SELF, _OTHER, _RULE = (frozenset(_WORDS[name]) for name in ("self", "other", "rule"))
_TIMED = frozenset([*_WORDS["timed"], *map(str.encode, WEEKDAYS)])
_REPORTS = re.compile(
    rb" (?:i|we)(?: ve| have)? (?:\w+ly |just |also |even )?(?:\w+ed|%b) " % b"|".join(_WORDS["reports"])
)
# A capital inside a sentence, but not the name in a greeting.
_SPECIFIC = re.compile(r" (?<=[a-z] )(?<!Hey )(?<!Hi )(?<!Hello )(?<!Thanks )(?<!Wow )(?<!Yeah )[A-Z\"“]\w")
_DIGIT = re.compile(r"\d")
_CJK_SELF, _CJK_OTHER = re.compile("[我私僕]"), re.compile("[你您]")
_CJK_TIMED = re.compile("[昨今明去][天日年]|[上下][周个]|[先来][週月]")


def record(turn: Turn, text: str, tokens: int) -> bytes:
    """`tokens` is what quoting the turn costs."""
    role, name = role_of(turn.message), speaker_name(turn.message)
    size = max(1, size_byte(tokens)) if text.strip() else 0
    traits = _traits(text, machine=is_by_machine(turn.message), user=role == "user")
    return RECORD.pack(size, traits, 0 if name == role else _speaker(name), day_number(turn.created_at))


def size_byte(tokens: float) -> int:
    return min(255, round(16 * math.log2(tokens + 1)))


def is_by_machine(message: Message) -> bool:
    """A reply that has a speaker's name is a person's."""
    role = role_of(message)
    return role != "user" and speaker_name(message) == role


def _traits(text: str, *, machine: bool, user: bool) -> int:
    start, end = text[:_SAMPLE], text[-200:]
    letters = start.encode().lower().translate(_SPACES)
    words = letters.split()
    own, other = sum(map(_SELF.__contains__, words)), sum(map(_OTHER.__contains__, words))
    timed = not _TIMED.isdisjoint(words)
    if not start.isascii():
        own, other = own + len(_CJK_SELF.findall(start)), other + len(_CJK_OTHER.findall(start))
        timed = timed or bool(_CJK_TIMED.search(start))
    found = (
        (Trait.MACHINE, machine),
        (Trait.ASKS, "?" in end or "？" in end),
        (Trait.SELF, own > other),
        (Trait.OTHER, other > own),
        (Trait.TIMED, timed),
        (Trait.SPECIFIC, _SPECIFIC.search(start) or _DIGIT.search(start)),
        (Trait.RULE, user and not _RULE.isdisjoint(words)),
        (Trait.REPORTS, own and _REPORTS.search(b" %b " % letters)),
    )
    return sum([trait for trait, present in found if present])


@lru_cache(maxsize=1024)
def _speaker(name: str) -> int:
    """People are asked about by their first name."""
    first = terms(name.replace("_", " "))[:1]
    return speaker_key(first[0]) if first else 0


def speaker_key(term: str) -> int:
    return zlib.crc32(term.encode()) % 0xFFFF + 1


def day_number(moment: date | None) -> int:
    return max(0, min(0xFFFF, moment.toordinal() - _EPOCH)) if moment else 0


def day_date(number: int) -> date:
    return date.fromordinal(number + _EPOCH)


class Outline:
    """Some pages of a conversation, end to end, then the turns `later`. A *place* is an offset into them."""

    def __init__(self, pages: Sequence[int], records: bytes, later: Sequence[int] = ()) -> None:
        self.pages, self.records, self.later = pages, records, later
        self._paged = len(records) // RECORD.size - len(later)
        self.sizes, self.traits = records[:: RECORD.size], records[1 :: RECORD.size]
        self.days = numbers("H", records)[2::3]
        self._speakers = numbers("H", records)[1::3]

    def __len__(self) -> int:
        return len(self.sizes)

    def is_first(self, turns: int) -> bool:
        """Whether it holds exactly the first `turns` turns, so that a place is a turn's number less one."""
        return 0 < len(self) == turns == self.seq(turns - 1)

    def seq(self, place: int) -> int:
        if place >= self._paged:
            return self.later[place - self._paged]
        return self.pages[place // PAGE_TURNS] * PAGE_TURNS + place % PAGE_TURNS + 1

    def speakers(self) -> set[int]:
        return set(self._speakers) if any(self._speakers) else set()

    def spoken_by(self, speakers: Collection[int]) -> bytes:
        return bytes(map(speakers.__contains__, self._speakers))

    def day_spans(self) -> list[tuple[int, int]]:
        """Where each stretch of turns of one day starts and ends."""
        return list(pairwise([0, *changes(self.days), len(self)]))
