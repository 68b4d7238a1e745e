"""Recall and search, each of which reads a bounded part of the index."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse, islice, zip_longest
from typing import NamedTuple

from turnfold.memory.withdrawal import holds_withdrawn
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.recall.matching import best_matches
from turnfold.recall.meaning import Similarity
from turnfold.recall.outline import PAGE_TURNS, RECORD, Outline
from turnfold.recall.packing import Candidate, Quoting, Recalled, Span, assemble
from turnfold.recall.postings import Postings, decode, pack
from turnfold.recall.query import Query
from turnfold.recall.ranking import candidates
from turnfold.recall.shortlist import (
    MAX_PAGES,
    MAX_POSTINGS,
    MIN_POSTINGS,
    WHOLE_TURNS,
    Evidence,
    best_pages,
    rough_scores,
    top,
    up_to,
    with_later,
    within,
)
from turnfold.recall.signals import Signals
from turnfold.storage import vectors
from turnfold.storage.index import BATCH_TOKENS, BATCH_TURNS, SELECT_TURNS, array, to_turns
from turnfold.storage.others import Others
from turnfold.storage.statement import Program, Statement
from turnfold.storage.turns import at as turns_at
from turnfold.storage.vectors import Probe
from turnfold.storage.views import read_withdrawals

SEARCH_POSTINGS = 30_000
SEARCH_BYTES = 8 * 2**20  # of turns that a search compares, if that is more than it was asked for
_NEARLY_BEST = 0.6  # of the best similarity, for a search result that shares no word
_NEAREST_PAGES = MAX_PAGES // 2

_LOOKUP = "SELECT * FROM turnfold.index_lookup(%s, %s, %s, %s, %s)"
_PAGES = "SELECT * FROM turnfold.index_pages(%s, %s)"
_WITHIN = "turnfold.first_within(%(id)s, %(seqs)s, %(limit)s, %(bytes)s)"
_TURNS = f"{SELECT_TURNS} turnfold.index_turns_at(%(id)s, {_WITHIN}) f"
_QUOTED = "SELECT turnfold.index_turns_quoted(%s, %s)"
_NEWEST = f"{SELECT_TURNS} turnfold.index_turns_newest(%(id)s, %(after)s, %(most)s, %(tokens)s) f"


class Ranked(NamedTuple):
    candidates: list[Candidate]
    by_meaning: bool = False
    note: str | None = None


class _Lookup(NamedTuple):
    indexed: int
    postings: dict[int, Postings]
    records: bytes | None  # the whole outline, if it is short enough


def rank(
    conversation_id: str,
    query: Query,
    room: int,
    probe: Probe | None = None,
    recent: Sequence[Turn] = (),
    through: int | None = None,
    others: Others | None = None,
) -> Program[Ranked]:
    """The indexed turns that are worth recalling, and those of `recent`, which need not be indexed."""
    evidence, note = yield from _evidence(conversation_id, query, probe, recent, through)
    if others and others.turns.total:
        elsewhere = yield from others.postings(query.keys, MIN_POSTINGS)
        evidence = others.turns.before(evidence, query, elsewhere, others.similarity(probe))
        note = None if evidence.similarity and 0 not in evidence.similarity.column else note
    postings, outline, total, similarity = evidence
    if not len(outline):
        return Ranked([], note=note)
    found = candidates(Signals(query, postings, total, outline, room, similarity))
    if others:
        found = [each._replace(place=others.label(each.seq)) if each.seq < 0 else each for each in found]
    return Ranked(found, similarity is not None, note)


def _evidence(
    conversation_id: str, query: Query, probe: Probe | None, recent: Sequence[Turn], through: int | None
) -> Program[tuple[Evidence, str | None]]:
    indexed, postings, records = yield from _lookup(conversation_id, query.keys, WHOLE_TURNS)
    is_long = indexed > WHOLE_TURNS
    if through is not None and through < indexed:  # as the index was at an earlier turn
        indexed, postings = through, up_to(postings, through)
    pages: Sequence[int] = range(-(-indexed // PAGE_TURNS))
    if indexed > WHOLE_TURNS:
        pages = best_pages(query, postings, indexed, MAX_PAGES - _NEAREST_PAGES if probe else MAX_PAGES)
        if probe:
            nearest = yield from vectors.nearest_pages(conversation_id, probe, indexed, _NEAREST_PAGES)
            pages = sorted({*pages, *nearest})
    if is_long:
        wanted = array(page for page in pages if page * PAGE_TURNS < indexed)
        [(pages, records)] = yield Statement(_PAGES, (conversation_id, wanted), binary=True, hot=True)
    if not pages:
        records = None
    elif records and through == indexed:
        records = records[: RECORD.size * (indexed + PAGE_TURNS * (len(pages) - 1 - pages[-1]))]
    outline = Outline(pages or (), records or b"")
    if not outline.is_first(indexed):
        postings = within(postings, outline)
    similarity, note = None, None
    if probe:
        similarity, note = yield from vectors.compare(conversation_id, probe, outline.pages, len(outline))
    if later := _newest([turn for turn in recent if turn.seq > indexed]):
        postings, outline = with_later(query, postings, outline, later)
        similarity = similarity and Similarity(similarity.column + bytes(len(later)))
    return Evidence(postings, outline, indexed + len(later), similarity), note


def quote_turns(
    conversation_id: str,
    chosen: Sequence[Candidate],
    room: int,
    quoting: Quoting,
    parts_by: Query | Mapping[int, Span],
    others: Others | None = None,
) -> Program[Recalled | None]:
    """As one message; None if none of them fits."""
    if not chosen:
        return None
    turns = []
    if own := [each.seq for each in chosen if each.seq > 0]:
        [(found,)] = yield Statement(_QUOTED, (conversation_id, array(own)), hot=True)
        turns += json.loads(found)
    if others and (numbers := [each.seq for each in chosen if each.seq < 0]):
        turns += yield from others.quoted(numbers)
        quoting = quoting._replace(origins={n: others.origin(n, quoting.withdrawals) for n in numbers})
    return assemble(chosen, turns, room, quoting, parts_by)


def search(
    conversation_id: str, query: Query, limit: int, probe: Probe | None = None, others: Others | None = None
) -> Program[list[Turn]]:
    """Turns that match, best first, among them the newest that are not indexed yet."""
    if limit <= 0 or not (query.words or probe):
        return []
    indexed, postings, _ = yield from _lookup(conversation_id, list(query.words), 0, SEARCH_POSTINGS)
    params = {"id": conversation_id, "after": indexed, "most": BATCH_TURNS, "tokens": BATCH_TOKENS}
    rows = yield Statement(_NEWEST, params, binary=True)
    seqs = top(rough_scores(query.words, postings, indexed), 2 * limit + 20)
    alike = (yield from _alike(conversation_id, probe, indexed))[:limit] if probe and indexed else []
    if seqs := list(dict.fromkeys([*seqs[:limit], *alike, *seqs])):
        params = {
            "id": conversation_id,
            "seqs": array(seqs),
            "limit": limit + len(alike),
            "bytes": SEARCH_BYTES,
        }
        rows = rows + (yield Statement(_TURNS, params, binary=True))
    turns = to_turns(rows)
    elsewhere: dict[int, Turn] = {}
    if others and others.turns.total:
        elsewhere, counts, similar = yield from _search_others(others, query, limit, probe)
        turns += [replace(turn, seq=number) for number, turn in elsewhere.items()]
        postings |= {t: Postings(n + postings.get(t, (0, ()))[0], ()) for t, (n, _) in counts.items()}
        alike = [seq for pair in zip_longest(alike, similar) for seq in pair if seq]
    found = best_matches(query, turns, postings, indexed, alike, others.turns.total if others else 0)
    own = (yield from read_withdrawals(conversation_id)) if found else ()

    def is_withdrawn(turn: Turn) -> bool:
        _, seq, withdrawals = others.origin(turn.seq, own) if others and turn.seq < 0 else ("", turn.seq, own)
        return holds_withdrawn(seq, plain_text(turn.message), withdrawals)

    found = list(islice(filterfalse(is_withdrawn, found), limit))
    # Only these need their ids and metadata.
    whole = yield from turns_at([(conversation_id, turn.seq) for turn in found if turn.seq > 0])
    by_number = {turn.seq: turn for turn in whole} | elsewhere
    return [by_number[turn.seq] for turn in found if turn.seq in by_number]


def _search_others(
    others: Others, query: Query, limit: int, probe: Probe | None
) -> Program[tuple[dict[int, Turn], dict[int, Postings], list[int]]]:
    """The turns that may match, by their negative numbers; the postings; and those that match by meaning."""
    postings = yield from others.postings(list(query.words), SEARCH_POSTINGS)
    best = top(rough_scores(query.words, postings, others.turns.total), 2 * limit + 20)
    similarity = others.similarity(probe)
    alike = (
        [others.turns.negative(at + 1) for at in similarity.alike(_NEARLY_BEST)[:limit]] if similarity else []
    )
    numbers = list(map(others.turns.negative, best))
    turns = yield from others.whole(
        [*numbers[:limit], *alike, *numbers[limit:]], limit + len(alike), SEARCH_BYTES
    )
    return turns, postings, alike


def _alike(conversation_id: str, probe: Probe, indexed: int) -> Program[list[int]]:
    pages: Sequence[int] = range(-(-indexed // PAGE_TURNS))
    if indexed > WHOLE_TURNS:
        pages = yield from vectors.nearest_pages(conversation_id, probe, indexed, MAX_PAGES)
    compared = yield from vectors.compare(conversation_id, probe, pages, len(pages) * PAGE_TURNS)
    places = compared.similarity.alike(_NEARLY_BEST) if compared.similarity else []
    return [pages[place // PAGE_TURNS] * PAGE_TURNS + place % PAGE_TURNS + 1 for place in places]


def _newest(turns: Sequence[Turn]) -> Sequence[Turn]:
    """As many as one read can index in passing."""
    first, tokens = len(turns), 0
    while first and tokens < BATCH_TOKENS:
        first -= 1
        tokens += turns[first].tokens
    return turns[first:]


def _lookup(
    conversation_id: str, keys: list[int], outline: int, least: int = MIN_POSTINGS
) -> Program[_Lookup]:
    params = (conversation_id, pack(keys), least, max(least, MAX_POSTINGS), outline)
    [(indexed, merged, entries, records)] = yield Statement(_LOOKUP, params, binary=True, hot=True)
    return _Lookup(indexed, decode(keys, merged or b"", entries or b""), records)
