"""What the index stores for a batch of turns, and how a lookup is read back.

A term is stored as its 32-bit *key*. A *posting* is a turn's number times four, plus how often the turn
uses the term, as an index into FREQUENCIES.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import toktok

from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.recall.columns import numbers
from turnfold.recall.dates import date_terms
from turnfold.recall.outline import PAGE_TURNS, record
from turnfold.recall.quoting import quote
from turnfold.recall.terms import terms

MAX_CHARACTERS = 1_000_000  # of one turn
FREQUENCIES = (1, 2, 3.5, 7)
_LEVELS = {1: 0, 2: 1, 3: 2, 4: 2}


class Batch(NamedTuple):
    records: bytes  # of the outline
    entries: bytes  # pairs of key and posting, in turn order


class Postings(NamedTuple):
    turns: int  # how many hold the term; `found` may be only the newest of them
    found: Sequence[int]


def key(term: str) -> int:
    return zlib.crc32(term.encode())


def encode(turns: Sequence[Turn]) -> Batch:
    texts = [plain_text(turn.message)[:MAX_CHARACTERS] for turn in turns]
    quotes = [quote(turn.seq, turn.message, text) for turn, text in zip(turns, texts, strict=True)]
    # One call for all, since a call costs more than counting a short turn does.
    sizes = toktok.batch_count(quotes, "o200k_base", 1)
    entries: list[int] = []
    day = None
    for turn, text in zip(turns, texts, strict=True):
        counts = Counter(terms(text))
        # One mark for each day in a page is enough to find the page.
        previous, day = day, turn.created_at and turn.created_at.date()
        if day and (day != previous or turn.seq % PAGE_TURNS == 1):
            counts.update(date_terms(day))
        for term, count in counts.items():
            entries += (key(term), turn.seq * 4 + _LEVELS.get(count, 3))
    return Batch(b"".join(map(record, turns, texts, map(int, sizes))), pack(entries))


def pack(values: Collection[int]) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def decode(keys: Iterable[int], merged: bytes, entries: bytes) -> dict[int, Postings]:
    """`merged` repeats key, turns, length and that many postings. `entries` are the unmerged batches."""
    turns = dict.fromkeys(keys, 0)
    found: dict[int, list[int]] = {term: [] for term in turns}
    values, at = numbers("I", merged), 0
    while at < len(values):
        term, total, length = values[at : at + 3]
        turns[term] = total
        found[term] += values[at + 3 : at + 3 + length]
        at += 3 + length
    values = numbers("I", entries)
    for at in _places(turns, entries, values):
        turns[values[at]] += 1
        found[values[at]].append(values[at + 1])
    return {term: Postings(total, found[term]) for term, total in turns.items() if total}


def _places(keys: Collection[int], entries: bytes, values: Sequence[int]) -> Iterator[int]:
    """Where the keys stand among the entries' values. For a few keys, searching the bytes is faster."""
    if len(keys) > 16:
        yield from compress(range(0, len(values), 2), map(keys.__contains__, values[::2]))
        return
    for term in keys:
        wanted, at = term.to_bytes(4), -1
        while (at := entries.find(wanted, at + 1)) >= 0:
            if at % 8 == 0:
                yield at // 4
