"""A first, rough ranking from postings alone: the turns for search to read, and the pages for recall."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from turnfold.messages.turn import Turn
from turnfold.recall.meaning import Similarity
from turnfold.recall.outline import PAGE_TURNS, Outline
from turnfold.recall.postings import FREQUENCIES, Postings, decode, encode, key
from turnfold.recall.query import Query

K1 = 1.2  # BM25: how fast repeating a word stops counting
WHOLE_TURNS = 4096  # up to here recall ranks every turn; beyond, only the pages with the best matches
MAX_PAGES = 32
# Postings that a query reads: one for each turn of the conversation, within these bounds.
MIN_POSTINGS, MAX_POSTINGS = 1_500, 8_000


class Evidence(NamedTuple):
    """What a ranking is made from. Postings and similarity count by the outline's places."""

    postings: Mapping[int, Postings]
    outline: Outline
    total: int  # turns, also those outside the outline
    similarity: Similarity | None = None


def rarity(turns: int, total: int) -> float:
    return math.log(1 + (max(total - turns, 0) + 0.5) / (turns + 0.5))


def rough_scores(terms: Iterable[int], postings: Mapping[int, Postings], total: int) -> dict[int, float]:
    """BM25 by turn number, without regard to length."""
    scores: dict[int, float] = {}
    known = scores.get
    for term in postings.keys() & terms:
        weight = rarity(postings[term].turns, total)
        gains = [weight * (K1 + 1) * count / (count + K1) for count in FREQUENCIES]
        for posting in postings[term].found:
            seq = posting >> 2
            scores[seq] = known(seq, 0.0) + gains[posting & 3]
    return scores


def top(scores: Mapping[int, float], limit: int) -> list[int]:
    """Best first, and the newer of two equals."""
    found = list(scores)
    if len(found) > 2 * limit:
        floor = sorted(scores.values())[-limit]
        found = [at for at, score in scores.items() if score >= floor]
    return sorted(sorted(found, reverse=True), key=scores.__getitem__, reverse=True)[:limit]


def best_pages(query: Query, postings: Mapping[int, Postings], total: int, most: int) -> list[int]:
    """The pages worth ranking in a conversation too long to rank whole."""
    scores = rough_scores(query.words, postings, total)
    pages: set[int] = set()
    marks = [postings[term].found for period in query.periods if (term := key(period.term)) in postings]
    if dated := {((posting >> 2) - 1) // PAGE_TURNS for found in marks for posting in found}:
        on_date = {seq: score for seq, score in scores.items() if (seq - 1) // PAGE_TURNS in dated}
        best = [(seq - 1) // PAGE_TURNS for seq in top(on_date, most)]
        pages.update(list(dict.fromkeys([*best, *sorted(dated, reverse=True)]))[: most // 2])
    for seq in top(scores, 4 * most):
        if len(pages) >= most - 1:
            break
        # A match at the edge of a page has its neighbours on the next.
        pages.update((max(seq - 2, 0) // PAGE_TURNS, min(seq + 1, total - 1) // PAGE_TURNS))
    return sorted(pages)


def up_to(postings: Mapping[int, Postings], seq: int) -> dict[int, Postings]:
    """Without those of later turns."""
    kept = {}
    for term, (turns, found) in postings.items():
        if end := bisect_left(found, (seq + 1) * 4):
            kept[term] = Postings(turns - (len(found) - end), found[:end])
    return kept


def within(postings: Mapping[int, Postings], outline: Outline) -> dict[int, Postings]:
    """The postings inside the outline's pages, renumbered as if those pages were the whole conversation."""
    spans, size = [], len(outline)
    for index, page in enumerate(outline.pages):
        first, length = page * PAGE_TURNS + 1, min(PAGE_TURNS, size - index * PAGE_TURNS)
        spans.append((first * 4, (first + length) * 4, (page - index) * PAGE_TURNS * 4))
    kept = {}
    for term, (turns, found) in postings.items():
        inside: list[int] = []
        at, end = 0, len(found)
        for start, stop, shift in spans:
            at = bisect_left(found, start, at)
            while at < end and found[at] < stop:
                inside.append(found[at] - shift)
                at += 1
        kept[term] = Postings(turns, inside)
    return kept


def with_later(
    query: Query, postings: Mapping[int, Postings], outline: Outline, turns: Sequence[Turn]
) -> tuple[dict[int, Postings], Outline]:
    """Adds turns that the index does not have yet, so that they can be ranked with the others."""
    batch = encode([replace(turn, seq=seq) for seq, turn in enumerate(turns, len(outline) + 1)])
    joined = dict(postings)
    for term, later in decode(query.words, b"", batch.entries).items():
        earlier = postings.get(term, Postings(0, ()))
        joined[term] = Postings(earlier.turns + later.turns, [*earlier.found, *later.found])
    return joined, Outline(outline.pages, outline.records + batch.records, [turn.seq for turn in turns])
