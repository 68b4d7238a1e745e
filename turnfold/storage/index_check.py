"""Compares the recall index with the turns that it was made from."""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any

import psycopg
from sqlalchemy import Text, cast, func, select

from turnfold.messages.turn import Turn, zone_at
from turnfold.models import conversations, turns
from turnfold.models.index import index_batches, index_outlines, index_postings
from turnfold.recall.analyzer import analyzer, split
from turnfold.recall.columns import numbers
from turnfold.recall.dates import date_terms
from turnfold.recall.outline import PAGE_TURNS, RECORD
from turnfold.recall.postings import encode, key
from turnfold.storage.batches import Batch, within
from turnfold.storage.index import BLOCK_TURNS
from turnfold.storage.queries import AnySelect, to_statement

c, t, o, b, p = conversations.c, turns.c, index_outlines.c, index_batches.c, index_postings.c

_INDEXED = func.least(func.turnfold.indexed_through(c.id), c.last_seq)
_CONVERSATIONS = select(c.id, _INDEXED, c.analyzer, c.reindex_from, c.leading_turns).where(within(c.id))
_VECTORS = func.coalesce(func.length(o.vectors) // func.greatest(o.vector_bits, 1), 0)
_OUTLINES = select(o.conversation_id, o.page, o.records, _VECTORS).where(within(o.conversation_id))
_BATCHES = select(b.conversation_id, b.first_seq, b.entries).where(within(b.conversation_id))
_POSTINGS = select(p.conversation_id, p.term, p.block, p.postings).where(within(p.conversation_id))
_TURNS = select(
    t.conversation_id,
    t.seq,
    cast(t.message, Text),
    func.timezone("UTC", t.created_at),
    t.utc_offset,
    t.redacted,
).where(within(t.conversation_id), t.seq <= func.turnfold.indexed_through(t.conversation_id))

_MALFORMED = "a row of the index is out of order or cut short, near turn %s"


@dataclass
class _Index:
    """One conversation's, as a count and a checksum for each turn, so that a long one fits in memory."""

    last_seq: int
    ours_through: int  # later turns were indexed by other rules, and may rightly have other terms
    leading_turns: int  # `sync` replaces a system prompt, and leaves its terms
    pages: dict[int, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.counts, self.sums = (array("Q", [0]) * (self.last_seq + 1) for _ in range(2))

    def add(self, terms: Iterable[int], postings: Iterable[int]) -> None:
        for term, posting in zip(terms, postings, strict=False):
            if (seq := posting >> 2) <= self.last_seq:
                self.counts[seq] += 1
                self.sums[seq] += _weight(term, posting)

    def record(self, seq: int) -> bytes:
        page, place = divmod(seq - 1, PAGE_TURNS)
        return self.pages.get(page, b"")[place * RECORD.size :][: RECORD.size]


def index_faults(connection: psycopg.Connection[Any], batch: Batch) -> Iterator[tuple[str, str, int]]:
    """The conversation, the fault and how many rows have it. The transaction must keep one snapshot."""

    def read(query: AnySelect) -> Iterator[Any]:
        statement = to_statement(query, **batch._asdict())
        return connection.cursor().stream(statement.sql, statement.params, binary=True)

    indexes: dict[str, _Index] = {}
    for id, indexed, made_by, reindex_from, leading_turns in read(_CONVERSATIONS):
        ours_through = 0 if split(made_by)[0] != analyzer() else reindex_from - 1 if reindex_from else indexed
        indexes[id] = _Index(max(indexed, 0), ours_through, leading_turns)
    found: dict[tuple[str, str], list[int]] = defaultdict(list)

    for id, page, records, vectors in read(_OUTLINES):
        if id in indexes:
            indexes[id].pages[page] = records
            if vectors > (held := len(records) // RECORD.size):
                found[id, "the index holds a vector for turn %s, past its end"].append(
                    page * PAGE_TURNS + held + 1
                )
    for id, first_seq, entries in read(_BATCHES):
        if id in indexes:
            values = numbers("I", entries[: len(entries) // 8 * 8])
            indexes[id].add(values[::2], values[1::2])
            if len(entries) % 8 or not _in_order(values[1::2], first_seq, 2**30):
                found[id, _MALFORMED].append(first_seq)
    for id, term, block, postings in read(_POSTINGS):
        if id in indexes:
            values, first_seq = numbers("I", postings[: len(postings) // 4 * 4]), block * BLOCK_TURNS
            indexes[id].add([int.from_bytes(term[:4])] * len(values), values)
            if len(postings) % 4 or not _in_order(values, first_seq, first_seq + BLOCK_TURNS - 1):
                found[id, _MALFORMED].append(max(first_seq, 1))

    for id, seq, message, at, offset, redacted in read(_TURNS):
        if id in indexes and 0 < seq <= indexes[id].last_seq:
            turn = Turn(
                seq, json.loads(message), at.replace(tzinfo=UTC).astimezone(zone_at(offset)), 0, False
            )
            if fault := _fault(indexes[id], turn, redacted):
                found[id, fault].append(seq)
    for (id, fault), seqs in sorted(found.items()):
        yield id, fault % min(seqs), len(seqs)


def _fault(index: _Index, turn: Turn, redacted: bool) -> str | None:
    if not isinstance(turn.message, dict):
        return "turn %s is indexed, but is not a message"
    if turn.seq <= index.leading_turns and not redacted:
        return None
    record, entries = encode([turn])
    values = numbers("I", entries)
    weights = Counter(map(_weight, values[::2], values[1::2]))
    # A turn carries its date only if it began a day, a page or a write.
    dates = date_terms(turn.created_at.date()) if turn.created_at else ()
    words = weights - Counter(_weight(key(term), 0) for term in dates)
    stored = count, _ = index.counts[turn.seq], index.sums[turn.seq]
    is_ours = turn.seq <= index.ours_through

    if stored in [(terms.total(), sum(terms.elements())) for terms in (weights, words)]:
        is_right = not is_ours or index.record(turn.seq) == record
        return None if is_right else "the index describes turn %s wrongly"
    if redacted and count >= words.total():
        return "the index still holds terms of the redacted turn %s"
    has_only_dates = stored == ((weights - words).total(), sum((weights - words).elements()))
    if (count == 0 or has_only_dates) and (is_ours or any(index.record(turn.seq)[:1])):
        return "turn %s has text, but the index lacks its terms"
    return "the index holds other terms for turn %s than its text has" if is_ours else None


def _weight(term: int, posting: int) -> int:
    return term * 4 + posting % 4


def _in_order(postings: Sequence[int], first_seq: int, last_seq: int) -> bool:
    """Erasing cuts a row at the first later turn, so it would miss a posting that is out of place."""
    seqs = [first_seq, *(posting >> 2 for posting in postings), last_seq]
    return seqs == sorted(seqs)
