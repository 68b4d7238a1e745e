"""How likely each turn is to hold what a query needs, for the tokens that it costs.

The score is a weighted sum of signals, and reads as a logarithm of odds. A signal is a column of one
byte a turn, so that nearly all the work happens inside `bytes` and `int` operations.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby

from turnfold.recall.outline import PAGE_TURNS, TOKENS, Outline, Trait, day_date, numbers, speaker_key
from turnfold.recall.postings import FREQUENCIES, Postings, key
from turnfold.recall.query import Query

# Fitted by benchmarks/recall_weights.py. Each is what its signal adds at full strength.
WEIGHTS = {
    "match": 1.2,  # BM25, relative to the best turn's
    "strength": 1.35,  # BM25 itself, so that a rare word outweighs every prior
    "reply": 1.3,  # the turn before matches, and asks a question
    "follow_up": 0.6,  # the same speaker's turn before matches
    "lead_in": 0.2,  # the turn after matches
    "coverage": 1.5,  # how much of the query this turn and its neighbours hold together
    "passage": 1.3,  # the best match within a few turns
    "day": 1.5,  # the best match that day
    "opening": 0.7,  # news comes early in the day
    "topic": 1.0,
    "speaker": 2.4,
    "date": 3.2,
    "when": 1.5,
    "size": 0.5,
    "long": -1.0,
    "machine": -1.5,
    "asks": -0.4,
    "self": 0.3,
    "other": -0.3,
    "timed": 0.25,
    "specific": 0.6,
    "rule": 0.5,
}
MAX_PAGES = 64
MAX_WORDS = 32  # the rarest of a query
_SEEDS = 100  # the best matches, which lift the turns around them
_K1, _B = 1.2, 0.5
_NAME_WEIGHT = 0.1  # a speaker's name is mostly said to them, not by them

Signal = tuple[str, bytes | bytearray, float]  # its name, its column, and what a byte of 255 stands for


def rarity(turns: int, total: int) -> float:
    return math.log(1 + (max(total - turns, 0) + 0.5) / (turns + 0.5))


def rough_scores(
    weights: Mapping[int, float], postings: Mapping[int, Postings], total: int
) -> dict[int, float]:
    """BM25 by turn number, without regard to length."""
    scores: dict[int, float] = {}
    known = scores.get
    for term in weights.keys() & postings.keys():
        weight = weights[term] * rarity(postings[term].turns, total)
        gains = [weight * (_K1 + 1) * count / (count + _K1) for count in FREQUENCIES]
        for posting in postings[term].found:
            seq = posting >> 2
            scores[seq] = known(seq, 0.0) + gains[posting & 3]
    return scores


def best_pages(query: Query, postings: Mapping[int, Postings], total: int) -> list[int]:
    """The pages worth ranking in a conversation too long to rank whole."""
    weights = dict.fromkeys(query.words, 1.0) | {term: share / 2 for term, share in query.topics.items()}
    scores = rough_scores(weights, postings, total)
    dated: set[int] = set()
    for period in query.periods:
        marks = postings.get(key(period.term), Postings(0, ())).found
        dated.update(((posting >> 2) - 1) // PAGE_TURNS for posting in marks)
    ranked = top(scores, len(scores) if dated else 4 * MAX_PAGES)
    pages: set[int] = set()
    on_date = [page for seq in ranked if (page := (seq - 1) // PAGE_TURNS) in dated]
    pages.update(list(dict.fromkeys([*on_date, *sorted(dated, reverse=True)]))[: MAX_PAGES // 4])
    for seq in ranked[: 4 * MAX_PAGES]:
        if len(pages) >= MAX_PAGES * 3 // 4:
            break
        pages.update((max(seq - 2, 0) // PAGE_TURNS, min(seq + 1, total - 1) // PAGE_TURNS))
    return sorted(pages)


def top(scores: Mapping[int, float], limit: int) -> list[int]:
    """Best first, and the newer of two equals."""
    if len(scores) > 2 * limit > 0:
        floor = sorted(scores.values())[-limit]
        scores = {at: score for at, score in scores.items() if score >= floor}
    return sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)[:limit]


class Ranking:
    def __init__(self, query: Query, postings: Mapping[int, Postings], total: int, outline: Outline) -> None:
        self.query, self.outline, self.total = query, outline, total
        self.postings = postings if len(outline) == total else _by_place(postings, outline)
        speakers = set(outline.speakers)
        names = {term for term, word in query.words.items() if speaker_key(word) in speakers}
        self.speakers = {speaker_key(query.words[term]) for term in names}
        words = sorted((t for t in query.words if t in self.postings), key=lambda t: self.postings[t].turns)
        self.weights = {
            term: rarity(self.postings[term].turns, total) * (_NAME_WEIGHT if term in names else 1)
            for term in words[:MAX_WORDS]
        }
        self.matches = self._matches()
        self.seeds = top(self.matches, _SEEDS)
        self.days = _runs(outline.days)
        self.closeness = {
            day: max(period.closeness(day_date(day)) for period in query.periods)
            for day, _, _ in (self.days if query.periods else ())
        }

    def places(self, weights: Mapping[str, float] = WEIGHTS) -> Iterator[int]:
        """Best first; nothing if the query matched nothing."""
        topical = any(share == 1 and term in self.postings for term, share in self.query.topics.items())
        if not (self.matches or self.speakers or topical or any(self.closeness.values())):
            return
        # The best match goes in whatever its length: it may be the one tool result that holds the code.
        best = self.seeds[:1]
        yield from best
        costs = [(self.outline.sizes, -math.log(TOKENS[255]))]
        scores = _weighted_sum([(col, weights[name] * scale) for name, col, scale in self.signals()] + costs)
        order = sorted(range(len(scores)), key=scores.__getitem__)
        yield from (place for place in reversed(order) if place not in best)

    def signals(self) -> Iterator[Signal]:
        outline, query = self.outline, self.query
        if self.matches:
            yield from self._match_signals()
        yield "topic", *self._presence(self._topic_weights(), 0, 0, 4.0)
        opening = bytearray(len(outline))
        for _, start, end in self.days:
            opening[start : min(end, start + len(_OPENING))] = _OPENING[: end - start]
        yield "opening", opening, 1
        if self.speakers:
            yield "speaker", bytes(map(self.speakers.__contains__, outline.speakers)), 255
        if self.closeness:
            days = (_byte(self.closeness[day]) * (end - start) for day, start, end in self.days)
            yield "date", b"".join(days), 1
        yield "size", outline.sizes, math.log(TOKENS[255]) / 4
        yield "long", outline.sizes.translate(_LONG), math.log(TOKENS[255])
        for trait in Trait:
            if not (trait is Trait.MACHINE and query.asks_assistant):
                yield str(trait.name).lower(), outline.traits.translate(_having(trait)), 1
        if query.asks_when:
            yield "when", outline.traits.translate(_having(Trait.TIMED)), 1

    def _matches(self) -> dict[int, float]:
        """BM25 by place."""
        sizes = self.outline.sizes
        sample = sizes[:: len(sizes) // 64 | 1]
        slope = _K1 * _B * len(sample) / max(1.0, sum(map(TOKENS.__getitem__, sample)))
        scores: dict[int, float] = {}
        known, base = scores.get, _K1 * (1 - _B)
        for term, weight in self.weights.items():
            weight *= _K1 + 1
            for posting in self.postings[term].found:
                place, count = (posting >> 2) - 1, FREQUENCIES[posting & 3]
                gain = weight * count / (count + base + slope * TOKENS[sizes[place]])
                scores[place] = known(place, 0.0) + gain
        return scores

    def _match_signals(self) -> Iterator[Signal]:
        size, best = len(self.outline), self.matches[self.seeds[0]]
        own, scale = bytearray(size), 255 / best
        for place, score in self.matches.items():
            own[place] = int(score * scale)
        yield "match", own.translate(_ROOT), 1
        yield "strength", own, min(best, 40) / 10
        asking = int.from_bytes(own) & int.from_bytes(self.outline.traits.translate(_having(Trait.ASKS)))
        yield "reply", (asking >> 8).to_bytes(size), 1
        yield "follow_up", (b"\0\0" + own)[:size], 1
        yield "lead_in", own[1:] + b"\0", 1
        yield "coverage", *self._presence(self.weights, 1, 2, best)
        passage = bytearray(size + 14)
        for place in reversed(self.seeds):
            passage[place : place + 15] = own[place : place + 1] * 15
        yield "passage", passage[6 : size + 6], 1
        yield "day", b"".join(bytes([max(own[start:end])]) * (end - start) for _, start, end in self.days), 1

    def _topic_weights(self) -> dict[int, float]:
        found = ((term, share) for term, share in self.query.topics.items() if term in self.postings)
        return {term: share * rarity(self.postings[term].turns, self.total) for term, share in found}

    def _presence(
        self, weights: Mapping[int, float], before: int, after: int, unit: float
    ) -> tuple[bytes, float]:
        """The weights of the terms in or near each turn, added up, in units of `unit`."""
        size, whole, total = len(self.outline), sum(weights.values()), 0
        for term, weight in weights.items():
            marks = bytearray(size + before)
            for posting in self.postings[term].found:
                marks[(posting >> 2) - 1] = 1
            near = here = int.from_bytes(marks)
            for step in range(1, before + after + 1):
                near |= here >> 8 * step
            total += near * int(255 * weight / whole)
        return total.to_bytes(size + before)[before:], min(whole / unit, 8)


def _by_place(postings: Mapping[int, Postings], outline: Outline) -> dict[int, Postings]:
    """The postings inside the outline's pages, renumbered as if those pages were the whole conversation."""
    kept = {}
    for term, (turns, found) in postings.items():
        inside: list[int] = []
        for index, page in enumerate(outline.pages):
            first, length = page * PAGE_TURNS + 1, min(PAGE_TURNS, len(outline) - index * PAGE_TURNS)
            start = bisect_left(found, first * 4)
            if start < len(found) and found[start] < (stop := (first + length) * 4):
                shift = (page - index) * PAGE_TURNS * 4
                inside += [posting - shift for posting in found[start : bisect_left(found, stop, start)]]
        if inside:
            kept[term] = Postings(turns, inside)
    return kept


def _runs(days: Sequence[int]) -> list[tuple[int, int, int]]:
    """Each day with the places where it starts and ends."""
    runs, start = [], 0
    for day, turns in groupby(days):
        runs.append((day, start, start := start + len(list(turns))))
    return runs


def _weighted_sum(columns: Sequence[tuple[bytes | bytearray, float]]) -> Sequence[int]:
    """Adds whole columns at once, as the 32-bit digits of one long integer."""
    size = len(columns[0][0])
    digits = bytearray(4 * size)
    total = int.from_bytes(b"\x20\0\0\0" * size)  # keeps every digit positive
    for column, weight in columns:
        digits[3::4] = column
        total += int.from_bytes(digits) * round(weight * 1024)
    return numbers("I", total.to_bytes(4 * size)).tolist()


def _byte(share: float) -> bytes:
    return bytes([round(255 * share)])


@cache
def _having(trait: Trait) -> bytes:
    return bytes(255 if traits & trait else 0 for traits in range(256))


_ROOT = b"".join(_byte(math.sqrt(value / 255)) for value in range(256))
_LONG = bytes(max(0, size - 96) for size in range(256))  # past 64 tokens
_OPENING = b"".join(_byte(1 / (1 + place / 4)) for place in range(32))
