"""What speaks for each turn holding what a query needs. weights.py explains the signals one by one."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping

from turnfold.recall.columns import Column, byte, masked
from turnfold.recall.meaning import Similarity
from turnfold.recall.outline import TOKENS, Outline, Trait, day_date, size_byte, speaker_key
from turnfold.recall.packing import part_tokens
from turnfold.recall.postings import FREQUENCIES, Postings
from turnfold.recall.query import Query
from turnfold.recall.quoting import DATE_TOKENS, FRAME_TOKENS
from turnfold.recall.shortlist import K1, rarity, top

MAX_WORDS = 32  # the rarest of a query
_SEEDS = 100  # the best matches, which lift the turns around them
_B = 0.5  # BM25: how much a turn's length discounts its matches
_NAME_WEIGHT = 0.1  # a name mostly stands in the other speaker's turns, so it says little as a word
_BRIEF = size_byte(48)

_ROOT = b"".join(byte(math.sqrt(value / 255)) for value in range(256))
_ASKING = bytes(255 if traits & Trait.ASKS.value else 0 for traits in range(256))
_STATING = bytes(
    255 * (traits & (Trait.SELF | Trait.ASKS | Trait.MACHINE) == Trait.SELF) for traits in range(256)
)
_BY_MACHINE = bytes(traits & Trait.MACHINE.value for traits in range(256))
_IS_BRIEF = bytes(255 * (size < _BRIEF) for size in range(256))
_OPENING = b"".join(byte(1 / (1 + place / 4)) for place in range(32))

Signal = tuple[str, Column, float]  # its name, its column, and what a byte of 255 stands for


class Signals:
    """One query against an outline, of a conversation of `total` turns. `postings` count by its places."""

    def __init__(
        self,
        query: Query,
        postings: Mapping[int, Postings],
        total: int,
        outline: Outline,
        room: int,
        similarity: Similarity | None = None,
    ) -> None:
        self.query, self.postings, self.total, self.outline = query, postings, total, outline
        self.similarity = similarity
        # A turn that is too large for the room competes as the part that it would give.
        self.largest = size_byte(max(room - FRAME_TOKENS - DATE_TOKENS, 0)) - 1
        self.part_tokens = part_tokens(room)
        as_part = bytes(range(self.largest + 1)).ljust(256, bytes([size_byte(max(self.part_tokens, 1))]))
        self.sizes = outline.sizes.translate(as_part)

        speakers = outline.speakers()
        names = {term for term, word in query.words.items() if speaker_key(word) in speakers}
        self.speakers = {speaker_key(query.words[term]) for term in names}
        self.words = self._weigh({term: _NAME_WEIGHT if term in names else 1 for term in query.words})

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

    def columns(self) -> Iterator[Signal]:
        outline = self.outline
        if self.seeds:
            yield from self._match_signals()
        if self.similarity:
            yield from self._meaning_signals(self.similarity)
        yield "opening", b"".join([_OPENING[: end - at].ljust(end - at, b"\0") for at, end in self.days]), 1
        if 1 in outline.traits.translate(_BY_MACHINE):
            brief = outline.sizes.translate(_IS_BRIEF)
            yield "statement", masked(outline.traits.translate(_STATING), brief), 1
        if self.speakers:
            yield "speaker", outline.spoken_by(self.speakers), 255
        if self.closeness:
            spans = zip(self.closeness, self.days, strict=True)
            yield "date", b"".join(byte(share) * (end - start) for share, (start, end) in spans), 1

    def _weigh(self, shares: Mapping[int, float]) -> dict[int, float]:
        rarest = sorted((self.postings[term].turns, term) for term in shares if term in self.postings)
        read = [(turns, term) for turns, term in rarest if self.postings[term].found][:MAX_WORDS]
        return {term: shares[term] * rarity(turns, self.total) for turns, term in read}

    def _matches(self) -> dict[int, float]:
        """BM25 by place."""
        sizes = self.sizes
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
        yield "coverage", *self._coverage()
        # From 6 turns before each seed to 8 after; better seeds are written over worse ones.
        passage = bytearray(size + 14)
        for place in reversed(self.seeds):
            passage[place : place + 15] = own[place : place + 1] * 15
        yield "passage", passage[6 : size + 6], 1
        yield "day", self._best_of_day(own), 1
        yield "day_coverage", self._day_coverage(), 1

    def _meaning_signals(self, similarity: Similarity) -> Iterator[Signal]:
        alike = similarity.relative()
        if 0 in similarity.column:  # words stand in for a vector that is missing
            alike = bytes(
                a if has else b for has, a, b in zip(similarity.column, alike, self.own, strict=True)
            )
        yield "meaning", alike, 1
        yield "meaning_next", alike[1:] + b"\0", 1
        yield "meaning_day", self._best_of_day(alike), 1

    def _coverage(self) -> tuple[Column, float]:
        """Adds each word's weight to the turns that hold it, the one before and the two after."""
        size, whole = len(self.outline), sum(self.words.values())
        column = bytearray(size + 3)  # with a margin, so that the ends need no check
        for term, weight in self.words.items():
            share = int(255 * weight / whole)
            places = [(posting >> 2) - 1 for posting in self.postings[term].found]
            for place in {place + step for step in range(4) for place in places}:
                column[place] += share
        return column[1 : size + 1], min(whole / self.best, 8)

    def _best_of_day(self, column: Column) -> bytes:
        days = ((column[at:end].replace(b"\0", b""), end - at) for at, end in self.days)
        return b"".join([bytes([max(values, default=0)]) * turns for values, turns in days])

    def _day_coverage(self) -> Column:
        """Each day's words of the query, with their rarity among the days."""
        ends, sums = [4 * end + 3 for _, end in self.days], [0.0] * len(self.days)
        for term in self.words:
            days = {bisect_left(ends, posting) for posting in self.postings[term].found}
            weight = math.log(1 + len(ends) / len(days))
            for day in days:
                sums[day] += weight
        best = max(sums)
        return b"".join(
            [byte(each / best) * (end - at) for each, (at, end) in zip(sums, self.days, strict=True)]
        )
