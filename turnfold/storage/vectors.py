"""The index's vectors: workers write them a page at a time, and a query reads a bounded part."""

import time
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple
from uuid import UUID

from turnfold.recall.meaning import Similarity, turn_text
from turnfold.recall.outline import PAGE_TURNS, RECORD, Trait
from turnfold.storage.index import array, next_turns
from turnfold.storage.statement import Program, Statement, Work

if TYPE_CHECKING:
    from turnfold.encoders.vectors import QueryVector, Vectorizer

SCANNED_TURNS = 2**17  # the newest, of a conversation that is too long to compare whole

_NEXT = "SELECT * FROM turnfold.next_to_encode(%s, %s)"
_WRITE = "SELECT turnfold.write_vectors(%s, %s, %s, %s, %s, %s, %s::bit varying)"
# Replacing the index from its end changes nothing, but keeps the conversation due.
_STAY_DUE = """
UPDATE turnfold.conversations SET reindex_from = turnfold.indexed_through(id) + 1
WHERE id = %s AND lease = %s AND reindex_from IS NULL
"""
_READ = "SELECT * FROM turnfold.read_vectors(%s, %s, %s)"


class Probe(NamedTuple):
    """A query, for comparing with one encoder's vectors."""

    encoder: str
    vector: "QueryVector"


class Compared(NamedTuple):
    similarity: Similarity | None
    note: str | None = None  # why some turns, or all, can match by words only


def encode_turns(conversation_id: str, lease: UUID, encoder: "Vectorizer", seconds: float) -> Program[None]:
    """Encodes indexed turns that lack a vector, newest first. What is left after `seconds` stays due.

    Raises EncoderUnavailable at the end if some turn failed.
    """
    deadline = failure = None
    while rows := (yield Statement(_NEXT, (conversation_id, encoder.name))):
        if deadline and time.monotonic() > deadline:
            yield Statement(_STAY_DUE, (conversation_id, lease))
            break
        deadline = deadline or time.monotonic() + seconds
        [(page, encoded, turns)] = rows
        after = page * PAGE_TURNS + encoded
        read = yield from next_turns(conversation_id, after, page * PAGE_TURNS + turns)
        if not (texts := [turn_text(turn) for seq, turn in enumerate(read, after + 1) if turn.seq == seq]):
            break
        [((vectors, error),)] = yield Work(partial(encoder.encode_each, texts))
        failure = failure or error
        params = (conversation_id, lease, encoder.name, 8 * encoder.width, page, encoded, _bits(vectors))
        [(stored,)] = yield Statement(_WRITE, params)
        if not stored:
            break
    if failure:
        raise failure


def nearest_pages(conversation_id: str, probe: Probe, indexed: int, most: int) -> Program[list[int]]:
    """The last page, and the full ones in which a person's turn shares the most signs with the query."""
    oldest, signs = max(0, indexed - SCANNED_TURNS) // PAGE_TURNS, probe.vector.signs
    params = (_bits(signs), conversation_id, oldest, probe.encoder, most)
    rows = yield Statement(_nearest(8 * len(signs)), params, hot=True)
    return sorted({(indexed - 1) // PAGE_TURNS, *(page for (page,) in rows)})


@cache
def _nearest(bits: int) -> str:
    # Written out for each place: with a loop in SQL, 100,000 turns take 27 ms instead of 13.
    distances = ", ".join(
        f"CASE WHEN get_byte(records, {place * RECORD.size + 1}) & {Trait.MACHINE.value} = 0 "
        f"THEN bit_count(substring(vectors, {place * bits + 1}, {bits}) # signs) END"
        for place in range(PAGE_TURNS)
    )
    return f"""
    SELECT page FROM (
        SELECT page, records, vectors || '' AS vectors, (SELECT %s::bit varying) AS signs
        FROM turnfold.index_outlines WHERE conversation_id = %s AND page >= %s AND encoder = %s
            AND length(vectors) = {PAGE_TURNS * bits} AND length(records) = {PAGE_TURNS * RECORD.size}
        OFFSET 0  -- so that a large value is fetched once, not for each place
    ) pages ORDER BY least({distances}), page DESC LIMIT %s
    """


def compare(conversation_id: str, probe: Probe, pages: Sequence[int], turns: int) -> Program[Compared]:
    """By place, for the `turns` turns that `pages` hold end to end."""
    rows = yield Statement(_READ, (conversation_id, probe.encoder, array(pages)), binary=True, hot=True)
    stored = {row[0]: row[1] for row in rows}
    width, found = len(probe.vector.signs), []
    for first, page in zip(range(0, turns, PAGE_TURNS), pages, strict=False):
        # A worker may have added some since the outline was read.
        vectors = stored.get(page) or b""
        if vectors := vectors[: min(PAGE_TURNS, turns - first, len(vectors) // width) * width]:
            found.append((first, vectors))
    similarity = probe.vector.compare(found, turns) if found else None
    if similarity and 0 not in similarity.column:
        return Compared(similarity)
    state = "another encoder's vectors" if None in stored.values() else "no vectors yet"
    which = "Some turns" if similarity else "The turns"
    return Compared(
        similarity,
        f"{which} have {state}. Workers with the same TURNFOLD_ENCODER encode the turns that are folded.",
    )


def _bits(data: bytes) -> str:
    return f"x{data.hex()}"
