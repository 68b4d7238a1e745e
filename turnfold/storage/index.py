"""The recall index: the worker writes it, and recall and search read a bounded part of it."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple
from uuid import UUID

from turnfold.formats import CHAT, Format
from turnfold.memory.withdrawal import holds_withdrawn
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn, zone_at
from turnfold.recall.matching import best_matches
from turnfold.recall.outline import Outline
from turnfold.recall.packing import Candidate, Recalled, assemble, candidates, choose
from turnfold.recall.postings import Postings, decode, encode, pack
from turnfold.recall.query import parse
from turnfold.recall.quoting import FRAME_TOKENS
from turnfold.recall.ranking import Ranking
from turnfold.recall.shortlist import best_pages, rough_scores, top
from turnfold.steps.facts import Withdrawal
from turnfold.storage.statement import Program, Rows, Statement
from turnfold.storage.turns import OFFSET_COLUMN, parse_messages
from turnfold.storage.views import read_withdrawals
from turnfold.text.tokens import Counter, count_text

BATCH_TURNS = 500
BATCH_TOKENS = 200_000  # a batch ends with the turn that passes this
BLOCK_TURNS = 8192  # that one row of postings spans
BLOCK_BYTES = 32 * 2**20  # of terms; a block of huge turns is replaced in parts
# Postings that a query reads: one for each turn of the conversation, within these bounds.
MIN_POSTINGS, MAX_POSTINGS = 1_500, 8_000
SEARCH_POSTINGS = 30_000
SEARCH_BYTES = 8 * 2**20  # of turns that a search compares, if that is more than it was asked for
WHOLE_TURNS = 4096  # up to here recall ranks every turn; beyond, only the pages with the best matches

_WRITE = "SELECT turnfold.index_write(%s, %s, %s, %s, %s)"
_REPLACE = "SELECT turnfold.index_replace(%s, %s, %s, %s, %s, %s)"
_LOOKUP = "SELECT * FROM turnfold.index_lookup(%s, %s, %s, %s, %s)"
_PAGES = "SELECT * FROM turnfold.index_pages(%s, %s)"
_SELECT = f"SELECT *, {OFFSET_COLUMN} FROM"
_WITHIN = "turnfold.first_within(%(id)s, %(seqs)s, %(limit)s, %(bytes)s)"
_TURNS = f"{_SELECT} turnfold.index_turns_at(%(id)s, {_WITHIN}) f"
_QUOTED = "SELECT turnfold.index_turns_quoted(%s, %s)"
_NEXT = f"{_SELECT} turnfold.index_turns_next(%(id)s, %(after)s, %(through)s, %(tokens)s) f"
_NEWEST = f"{_SELECT} turnfold.index_turns_newest(%(id)s, %(after)s, %(most)s, %(tokens)s) f"


class _Lookup(NamedTuple):
    indexed: int
    postings: dict[int, Postings]
    records: bytes | None  # the whole outline, if it is short enough


def index_turns(conversation_id: str, lease: UUID, through: int, turns: Sequence[Turn] = ()) -> Program[None]:
    """Brings the index up to turn `through`, and stops silently if the lease is lost.

    `turns` are contiguous originals that the caller already holds.
    """
    held = [turn for turn in turns if turn.seq <= through]
    # Nearly always the index ends where these start. If not, the write is refused and says where it ends.
    batch = held[:BATCH_TURNS]
    while True:
        first = batch[0].seq if batch else 0
        [(indexed,)] = yield Statement(_WRITE, (conversation_id, lease, first, *encode(batch)))
        if indexed is None or indexed >= through:
            return
        if held and held[0].seq <= indexed + 1 <= held[-1].seq:
            batch = held[indexed + 1 - held[0].seq :][:BATCH_TURNS]
            continue
        last = min(through, indexed + BATCH_TURNS)
        batch = yield from _next_turns(conversation_id, indexed, last)
        if not batch or batch[0].seq != indexed + 1:
            return


def reindex_block(conversation_id: str, lease: UUID, first: int, folded_through: int) -> Program[None]:
    """Replaces the index from turn `first` to the end of its block, in one step: recall sees no gap."""
    [(indexed,)] = yield Statement("SELECT turnfold.indexed_through(%s)", (conversation_id,))
    wanted = max(indexed, folded_through)
    end = min(wanted, first // BLOCK_TURNS * BLOCK_TURNS + BLOCK_TURNS - 1)
    records, entries, last = bytearray(), bytearray(), first - 1
    while last < end and len(entries) < BLOCK_BYTES:
        read = yield from _next_turns(conversation_id, last, min(end, last + BATCH_TURNS))
        batch = [turn for seq, turn in enumerate(read, last + 1) if turn.seq == seq]
        if not batch:
            wanted = last  # the turns end here
            break
        encoded = encode(batch)
        records += encoded.records
        entries += encoded.entries
        last = batch[-1].seq
    replaced = (conversation_id, lease, first, bytes(records), bytes(entries), last >= wanted)
    yield Statement(_REPLACE, replaced, patient=True)


def recall(
    conversation_id: str,
    query: str,
    *,
    room: int,
    present: Collection[int],
    count: Counter = count_text,
    format: Format = CHAT,
    withdrawals: Sequence[Withdrawal] = (),
    zone: tzinfo = UTC,
) -> Program[Recalled | None]:
    """The indexed turns most worth `room` tokens, as one message; None if nothing matches or fits."""
    asked = parse(query, datetime.now(zone).date())
    if room <= FRAME_TOKENS or not (keys := asked.keys):
        return None
    indexed, postings, records = yield from _lookup(conversation_id, keys, WHOLE_TURNS)
    if records:
        outline = Outline(range(indexed), records)
    elif pages := best_pages(asked, postings, indexed):
        [(pages, records)] = yield Statement(_PAGES, (conversation_id, _array(pages)), binary=True, hot=True)
        if not records:
            return None
        outline = Outline(pages, records)
    else:
        return None
    places = Ranking(asked, postings, indexed, outline).places(room)
    if not (chosen := choose(candidates(outline, places, present), room)):
        return None
    return (yield from quote_turns(conversation_id, chosen, room, count, format, withdrawals))


def quote_turns(
    conversation_id: str,
    chosen: Sequence[Candidate],
    room: int,
    count: Counter,
    format: Format,
    withdrawals: Sequence[Withdrawal],
) -> Program[Recalled | None]:
    [(turns,)] = yield Statement(_QUOTED, (conversation_id, _array(turn.seq for turn in chosen)), hot=True)
    return assemble(chosen, json.loads(turns), room, count, format, withdrawals)


def search(conversation_id: str, query: str, *, limit: int) -> Program[list[Turn]]:
    """Turns that hold words of the query, best first, among them the newest that are not indexed yet."""
    asked = parse(query)
    if limit <= 0 or not asked.words:
        return []
    indexed, postings, _ = yield from _lookup(conversation_id, list(asked.words), 0, SEARCH_POSTINGS)
    params = {"id": conversation_id, "after": indexed, "most": BATCH_TURNS, "tokens": BATCH_TOKENS}
    rows = yield Statement(_NEWEST, params, binary=True)
    if seqs := top(rough_scores(dict.fromkeys(asked.words, 1.0), postings, indexed), 2 * limit + 20):
        params = {"id": conversation_id, "seqs": _array(seqs), "limit": limit, "bytes": SEARCH_BYTES}
        rows = rows + (yield Statement(_TURNS, params, binary=True))
    found = best_matches(asked, _turns(rows), postings, indexed)
    if found and (withdrawals := (yield from read_withdrawals(conversation_id))):
        found = [
            turn for turn in found if not holds_withdrawn(turn.seq, plain_text(turn.message), withdrawals)
        ]
    return found[:limit]


def _lookup(
    conversation_id: str, keys: list[int], outline: int, least: int = MIN_POSTINGS
) -> Program[_Lookup]:
    params = (conversation_id, pack(keys), least, max(least, MAX_POSTINGS), outline)
    [(indexed, merged, entries, records)] = yield Statement(_LOOKUP, params, binary=True, hot=True)
    return _Lookup(indexed, decode(keys, merged or b"", entries or b""), records)


def _array(values: Iterable[int]) -> str:
    """Several times faster than having the driver adapt a list."""
    return "{" + ",".join(map(str, values)) + "}"


def _next_turns(conversation_id: str, after: int, through: int) -> Program[list[Turn]]:
    params = {"id": conversation_id, "after": after, "through": through, "tokens": BATCH_TOKENS}
    return _turns((yield Statement(_NEXT, params, binary=True)))


def _turns(rows: Rows) -> list[Turn]:
    messages = parse_messages([row[1] for row in rows])
    return [
        Turn(seq, message, at.astimezone(zone_at(offset)), tokens, pinned)
        for (seq, _, at, tokens, pinned, offset), message in zip(rows, messages, strict=True)
    ]
