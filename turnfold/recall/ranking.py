"""How likely each turn is to hold what a query needs, for the tokens that it costs.

A turn's score is a weighted sum of signals, which weights.py explains one by one.
"""

import math
from collections.abc import Iterator, Mapping

from turnfold.recall.columns import Column, byte, descending, masked, weighted_sum
from turnfold.recall.outline import TOKENS, Outline, Trait, day_date, speaker_key
from turnfold.recall.postings import FREQUENCIES, Postings
from turnfold.recall.query import Query
from turnfold.recall.shortlist import K1, rarity, top, within
from turnfold.recall.weights import WEIGHTS, prior_tables

MAX_WORDS = 32  # the rarest of a query
_SEEDS = 100  # the best matches, which lift the turns around them
_SURE, _SURE_MATCH, _SURE_ROOM = 5, 0.75, 0.25  # how many, how near the best, in what share of the room
_B = 0.5  # BM25: how much a turn's length discounts its matches
_NAME_WEIGHT = 0.1  # a name mostly stands in the other speaker's turns, so it says little as a word

_ROOT = b"".join(byte(math.sqrt(value / 255)) for value in range(256))
_WEAK = b"\xff" * 51 + bytes(205)  # under a fifth of the best match
_ASKING = bytes(255 if traits & Trait.ASKS.value else 0 for traits in range(256))
_OPENING = b"".join(byte(1 / (1 + place / 4)) for place in range(32))

Signal = tuple[str, Column, float]  # its name, its column, and what a byte of 255 stands for


class Ranking:
    """One query against the outline of a conversation that has `total` indexed turns."""

    def __init__(self, query: Query, postings: Mapping[int, Postings], total: int, outline: Outline) -> None:
        self.query, self.outline, self.total = query, outline, total
        self.postings = postings if outline.is_first(total) else within(postings, outline)
        speakers = outline.speakers()
        names = {term for term, word in query.words.items() if speaker_key(word) in speakers}
        self.speakers = {speaker_key(query.words[term]) for term in names}
        self.words = self._weigh({term: _NAME_WEIGHT if term in names else 1 for term in query.words})
        self.topics = self._weigh(query.topics)
        self.named_topics = {term: weight for term, weight in self.topics.items() if query.topics[term] == 1}

        matches = self._matches()
        self.seeds = top(matches, _SEEDS)
        self.best = matches[self.seeds[0]] if matches else 0.0
        self.own = own = bytearray(len(outline))
        scale = 255 / (self.best or 1)
        for place, score in matches.items():
            own[place] = int(score * scale)

        self.days = outline.day_spans()
        self.closeness = [
            max(period.closeness(day_date(outline.days[start])) for period in query.periods)
            for start, _ in (self.days if query.periods else ())
        ]

    def places(self, room: int, weights: Mapping[str, float] = WEIGHTS) -> Iterator[int]:
        """Best first; nothing if the query matched nothing."""
        if not (self.seeds or self.speakers or self.named_topics or any(self.closeness)):
            return
        first = self._sure(room)
        yield from first
        columns = [(column, weights[name] * scale) for name, column, scale in self.signals()]
        tables = prior_tables(weights, self.query.asks_when, self.query.asks_assistant)
        for column, (table, weight) in zip((self.outline.sizes, self.outline.traits), tables, strict=True):
            columns.append((column.translate(table), weight))
        yield from (place for place in descending(weighted_sum(columns)) if place not in first)

    def signals(self) -> Iterator[Signal]:
        if self.seeds:
            yield from self._match_signals()
        if self.topics:
            yield "topic", *self._presence(self.topics, 0, 0, 4.0)
        if self.named_topics:
            column, scale = self._presence(self.named_topics, 0, 0, 4.0)
            yield "stand_in", masked(column, self.own.translate(_WEAK)), scale
        yield "opening", b"".join([_OPENING[: end - at].ljust(end - at, b"\0") for at, end in self.days]), 1
        if self.speakers:
            yield "speaker", self.outline.spoken_by(self.speakers), 255
        if self.closeness:
            spans = zip(self.closeness, self.days, strict=True)
            yield "date", b"".join(byte(share) * (end - start) for share, (start, end) in spans), 1

    def _sure(self, room: int) -> list[int]:
        """The very best matches go in whatever their length: one may be the tool result with the answer."""
        sure = self.seeds[:1]
        for place in self.seeds[1:_SURE]:
            tokens = sum(TOKENS[self.outline.sizes[at]] for at in (*sure, place))
            if self.own[place] >= 255 * _SURE_MATCH and tokens <= room * _SURE_ROOM:
                sure.append(place)
        return sure

    def _weigh(self, shares: Mapping[int, float]) -> dict[int, float]:
        rarest = sorted((self.postings[term].turns, term) for term in shares if term in self.postings)
        read = [(turns, term) for turns, term in rarest if self.postings[term].found][:MAX_WORDS]
        return {term: shares[term] * rarity(turns, self.total) for turns, term in read}

    def _matches(self) -> dict[int, float]:
        """BM25 by place."""
        sizes = self.outline.sizes
        sample = sizes[:: len(sizes) // 64 | 1]
        slope = K1 * _B * len(sample) / sum(map(TOKENS.__getitem__, sample))
        scores: dict[int, float] = {}
        known, base = scores.get, K1 * (1 - _B)
        for term, weight in self.words.items():
            weight *= K1 + 1
            for posting in self.postings[term].found:
                place, count = (posting >> 2) - 1, FREQUENCIES[posting & 3]
                gain = weight * count / (count + base + slope * TOKENS[sizes[place]])
                scores[place] = known(place, 0.0) + gain
        return scores

    def _match_signals(self) -> Iterator[Signal]:
        own, size = self.own, len(self.own)
        yield "match", own.translate(_ROOT), 1
        yield "strength", own, min(self.best, 40) / 10
        yield "reply", b"\0" + masked(own, self.outline.traits.translate(_ASKING))[:-1], 1
        yield "follow_up", (b"\0\0" + own)[:size], 1
        yield "lead_in", own[1:] + b"\0", 1
        yield "coverage", *self._presence(self.words, 1, 2, self.best)
        # From 6 turns before each seed to 8 after; better seeds are written over worse ones.
        passage = bytearray(size + 14)
        for place in reversed(self.seeds):
            passage[place : place + 15] = own[place : place + 1] * 15
        yield "passage", passage[6 : size + 6], 1
        days = [bytes([max(own[at:end].replace(b"\0", b"") or b"\0")]) * (end - at) for at, end in self.days]
        yield "day", b"".join(days), 1

    def _presence(
        self, terms: Mapping[int, float], before: int, after: int, unit: float
    ) -> tuple[Column, float]:
        """Adds each term's weight, in `unit`s, to the turns that hold it and to those around them."""
        size, whole = len(self.outline), sum(terms.values())
        column = bytearray(before + size + after)  # with a margin, so that the ends need no check
        for term, weight in terms.items():
            share = int(255 * weight / whole)
            places = [(posting >> 2) - 1 for posting in self.postings[term].found]
            for place in {place + step for step in range(before + after + 1) for place in places}:
                column[place] += share
        return column[before : before + size], min(whole / unit, 8)
