"""Reads a user's other conversations, for `scope="user"`. A client keeps them until one of them changes."""

import json
import struct
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from turnfold.formats import Message, role_of
from turnfold.memory import across
from turnfold.memory.digests import is_by_digests
from turnfold.messages.turn import Turn
from turnfold.recall.meaning import Similarity
from turnfold.recall.others import OtherTurns, Stretch
from turnfold.recall.outline import PAGE_TURNS, RECORD
from turnfold.recall.packing import Origin
from turnfold.recall.postings import Postings, encode, pack
from turnfold.steps.corrections import load_corrections
from turnfold.steps.facts import Withdrawal, load_facts, load_notes
from turnfold.storage import turns
from turnfold.storage.index import BATCH_TOKENS, array
from turnfold.storage.statement import Program, Statement, Work
from turnfold.storage.user_memory import stored_form
from turnfold.storage.vectors import Probe
from turnfold.storage.views import Read, read_view
from turnfold.tenants import name_in
from turnfold.text.labels import conversation_label

if TYPE_CHECKING:
    from turnfold.encoders.vectors import Vectorizer

MOST_CONVERSATIONS, MOST_TURNS = 2_000, 2**15  # the newest
MOST_BEHIND = 64  # conversations that no worker has caught up with, and that a read looks at itself
_MOST_ROWS, _ROWS_PER_TERM = 12_000, range(50, 300)  # of postings
_KEPT_BYTES = 32 * 2**20

_VERSION = f"SELECT * FROM turnfold.others_version(%s, {MOST_CONVERSATIONS})"
_READ = f"SELECT * FROM turnfold.read_others(%s, %s, {MOST_CONVERSATIONS}, {MOST_TURNS}, %s)"
_STILL_OWNED = "SELECT id FROM turnfold.conversations WHERE id = ANY (%s::text[]) AND user_id = %s"
_TIMES = """
SELECT w.id, w.seq, date_part('epoch', t.created_at) FROM unnest(%s::text[], %s::integer[]) w (id, seq),
    LATERAL (SELECT created_at FROM turnfold.turns WHERE conversation_id = w.id AND seq = w.seq LIMIT 1) t
"""
_LOOKUP = "SELECT * FROM turnfold.user_lookup(%s, %s, %s)"
_QUOTED = "SELECT turnfold.user_turns_quoted(%s, %s::text[], %s::integer[])"


class _Row(NamedTuple):
    key: str
    began: float
    changed: float
    is_behind: bool
    facts: str | None
    notes: str | None
    corrections: str | None
    skipped: int
    first: int
    records: bytes | None
    entries: bytes | None
    vectors: bytes | None


@dataclass(frozen=True, slots=True)
class Others:
    user: str
    version: tuple[str, str | None]
    turns: OtherTurns
    facts: list[across.Unit]  # best first
    unread: int  # conversations whose newest turns are missing here
    _memories: dict[str, across.Memory]
    _withdrawals: across.Withdrawals
    shown: dict[Any, Any] = field(default_factory=dict)  # the facts as the last read laid them out

    def label(self, number: int) -> str:
        return conversation_label(name_in(self.turns.origin(number)[0]))

    def origin(self, number: int, own: Sequence[Withdrawal] = ()) -> Origin:
        """`own` are the withdrawals of the conversation that is being read."""
        key, seq = self.turns.origin(number)
        memory = self._memories[key]
        spread = [*self._withdrawals.bearing_on(memory), *across.for_other_conversations(own)]
        return Origin(memory.conversation, seq, [*memory.withdrawals, *spread])

    def postings(self, keys: Sequence[int], least: int) -> Program[dict[int, Postings]]:
        most = max(_ROWS_PER_TERM.start, min(_ROWS_PER_TERM.stop, _MOST_ROWS // max(1, len(keys))))
        rows = yield Statement(_LOOKUP, (self.user, pack(keys), most), binary=True, hot=True)
        return self.turns.postings(
            keys, [(int.from_bytes(term), n, ids, found) for term, n, ids, found in rows], least
        )

    def similarity(self, probe: Probe | None) -> Similarity | None:
        has_vectors = probe and self.turns.vectors and probe.encoder == self.version[1]
        return probe.vector.compare(self.turns.vectors, self.turns.total) if probe and has_vectors else None

    def quoted(self, numbers: Sequence[int]) -> Program[list[tuple[int, int, Message]]]:
        """Number, day and message."""
        keys, seqs = zip(*map(self.turns.origin, numbers), strict=True)
        [(found,)] = yield Statement(_QUOTED, (self.user, list(keys), array(seqs)), hot=True)
        return [(numbers[place - 1], day, message) for place, day, message in json.loads(found)]

    def whole(self, numbers: Sequence[int], least: int, most_bytes: int) -> Program[dict[int, Turn]]:
        """The first `least`, and then more while their text stays under `most_bytes`."""
        sizes = accumulate(4 * self.turns.tokens(number) for number in numbers)
        wanted = (
            n
            for at, (n, size) in enumerate(zip(numbers, sizes, strict=True))
            if at < least or size < most_bytes
        )
        if not (places := {self.turns.origin(number): number for number in wanted}):
            return {}
        found = [turn for turn in (yield from turns.at(list(places))) if role_of(turn.message) != "system"]
        keys = list({key for key, _ in places})
        owned = {name_in(key): key for (key,) in (yield Statement(_STILL_OWNED, (keys, self.user)))}
        return {places[owned[t.conversation], t.seq]: t for t in found if t.conversation in owned}


class RecentOthers:
    """By the conversation that read them. Each is used only while Postgres gives the same version."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[Others, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def read(self, conversation_id: str, vectorizer: "Vectorizer | None") -> Program[Others | None]:
        """None if the conversation has no user, or the user no other conversation."""
        encoder, width = (vectorizer.name, vectorizer.width) if vectorizer else (None, 0)
        [(user, version)] = yield Statement(_VERSION, (conversation_id,), hot=True)
        if version is None:
            return None
        kept, _ = self._kept.get(conversation_id, (None, 0))
        if kept and (kept.user, kept.version[0]) == (user, version) and encoder in (None, kept.version[1]):
            return kept
        others = yield from _read(conversation_id, user, (version, encoder), width)
        self._keep(conversation_id, others)
        return others

    def clear(self) -> None:
        """Erased text should not linger in memory, although no read would be given it."""
        self._keep("", None)

    def _keep(self, conversation_id: str, others: Others | None) -> None:
        # Never waits: a process that was forked while the lock was held could not take it.
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._bytes -= self._kept.pop(conversation_id, (None, 0))[1]
            if others:
                size = others.turns.size + 1000 * len(others.facts)
                self._kept[conversation_id], self._bytes = (others, size), self._bytes + size
            while self._kept and self._bytes > (_KEPT_BYTES if others else -1):
                self._bytes -= self._kept.popitem(last=False)[1][1]
        finally:
            self._lock.release()


def _read(conversation_id: str, user: str, version: tuple[str, str | None], width: int) -> Program[Others]:
    rows = [_Row(*row) for row in (yield Statement(_READ, (conversation_id, user, version[1]), binary=True))]
    reads: dict[str, Read] = {}
    tokens = 0
    for row in sorted((row for row in rows if row.is_behind), key=lambda row: -row.changed)[:MOST_BEHIND]:
        if tokens < BATCH_TOKENS and (read := (yield from read_view(row.key, newest=True))):
            reads[row.key] = read
            tokens += read.view.tokens
    if reads:
        owned = {key for (key,) in (yield Statement(_STILL_OWNED, (list(reads), user)))}
        reads = {key: read for key, read in reads.items() if key in owned}
    [(memories,)] = yield Work(partial(_memories, rows[::-1], reads))
    memories = yield from _dated(memories)
    [(others,)] = yield Work(partial(_combine, user, version, rows[::-1], reads, memories, width))
    assert isinstance(others, Others)
    return others


def _memories(rows: Sequence[_Row], reads: dict[str, Read]) -> dict[str, across.Memory]:
    memories = {}
    for row in rows:
        read = reads.get(row.key)
        facts, notes = stored_form(read) if read else (row.facts, row.notes)
        if facts is None:
            continue  # without its withdrawals, its turns may not be quoted either
        own = load_facts(facts, notes) if facts != "[]" else ()
        withdrawals = load_notes(notes).withdrawals if notes != "{}" else ()
        forgotten = load_corrections(row.corrections).forgotten if withdrawals else ()
        asked_at = {each.withdrawal: datetime.fromisoformat(each.at).timestamp() for each in forgotten}
        memories[row.key] = across.Memory(name_in(row.key), own, withdrawals, row.began, asked_at)
    return memories


def _dated(memories: dict[str, across.Memory]) -> Program[dict[str, across.Memory]]:
    """Adds the times of requests to forget. A fork or a backfill began with its first turn, not its row."""
    requests = [(key, w) for key, each in memories.items() for w in each.withdrawals if not is_by_digests(w)]
    times = yield from _times([(key, request.seq) for key, request in requests])
    for key, request in requests:
        if at := times.get((key, request.seq)):
            memories[key] = memories[key]._replace(asked_at={**memories[key].asked_at, request: at})
    earliest = min((at for each in memories.values() for at in each.asked_at.values()), default=inf)
    starts = yield from _times([(key, 1) for key, each in memories.items() if each.began > earliest])
    for (key, _), at in starts.items():
        memories[key] = memories[key]._replace(began=min(at, memories[key].began))
    return memories


def _times(places: Sequence[tuple[str, int]]) -> Program[dict[tuple[str, int], float]]:
    if not places:
        return {}
    keys, seqs = zip(*places, strict=True)
    return {(key, seq): at for key, seq, at in (yield Statement(_TIMES, (list(keys), array(seqs))))}


def _combine(
    user: str,
    version: tuple[str, str | None],
    rows: Sequence[_Row],
    reads: dict[str, Read],
    memories: dict[str, across.Memory],
    width: int,
) -> Others:
    stretches = [
        _stretch(row, reads[row.key].view.turns if row.key in reads else (), width)
        for row in rows
        if row.key in memories
    ]
    in_order = list(memories.values())
    spread = across.Withdrawals(in_order)
    unread = sum(row.is_behind and row.key not in reads for row in rows)
    return Others(
        user, version, OtherTurns(stretches), across.lasting(in_order, spread), unread, memories, spread
    )


def _stretch(row: _Row, recent: Sequence[Turn], width: int) -> Stretch:
    first, records, entries = row.first, row.records or b"", row.entries or b""
    beyond = first + len(records) // RECORD.size
    if later := [turn for turn in recent if turn.seq >= beyond]:
        # Turns that are neither indexed nor read get an empty record.
        first, beyond = (first, beyond) if records else (later[0].seq, later[0].seq)
        later = [turn for turn in later if turn.seq - beyond < MOST_TURNS]
        batch = encode(later)
        added = bytearray(RECORD.size * (later[-1].seq + 1 - beyond) if later else 0)
        for at, turn in zip(range(0, len(batch.records), RECORD.size), later, strict=True):
            place = (turn.seq - beyond) * RECORD.size
            added[place : place + RECORD.size] = batch.records[at : at + RECORD.size]
        records, entries = records + added, entries + batch.entries
    skipped = max(0, row.skipped + 1 - first)
    first, records = first + skipped, records[skipped * RECORD.size :]
    beyond = first + len(records) // RECORD.size
    return Stretch(row.key, first, records, entries, list(_vectors(row.vectors or b"", width, first, beyond)))


def _vectors(pages: bytes, width: int, first: int, beyond: int) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(pages):
        page, size = struct.unpack_from(">II", pages, at)
        seq, run, at = page * PAGE_TURNS + 1, pages[at + 8 : at + 8 + size], at + 8 + size
        if run := run[max(0, first - seq) * width : max(0, beyond - seq) * width]:
            yield max(first, seq), run
