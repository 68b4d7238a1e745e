"""A user's other conversations, ranked as one long conversation that ends where the current one begins.

Their turns are numbered end to end from 1. Beside the current conversation's, they get negative numbers.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, count, pairwise
from typing import NamedTuple

from turnfold.recall.columns import changes, numbers
from turnfold.recall.meaning import Similarity
from turnfold.recall.outline import PAGE_TURNS, RECORD, TOKENS, Outline
from turnfold.recall.postings import Postings, decode
from turnfold.recall.query import Query
from turnfold.recall.shortlist import MAX_PAGES, MAX_POSTINGS, WHOLE_TURNS, Evidence, best_pages, within

# A term, how many turns hold it, and unless it is too common, their conversations and postings.
Found = tuple[int, int, Sequence[str] | None, Sequence[bytes] | None]


class Stretch(NamedTuple):
    """The turns of one conversation from `first` on."""

    key: str
    first: int
    records: bytes  # of the outline
    entries: bytes  # terms that the user's postings lack
    vectors: Sequence[tuple[int, bytes]]  # runs of them, each after its first turn's number


class OtherTurns:
    def __init__(self, stretches: Iterable[Stretch]) -> None:
        """Oldest first."""
        self._stretches = [each for each in stretches if each.records]
        self._ends: list[int] = []
        # By key: the least posting, the first beyond, and what to add to one.
        self._spans: dict[str, tuple[int, int, int]] = {}
        self.vectors: list[tuple[int, bytes]] = []  # each run after its first place
        self.total, openings = 0, []
        for each in self._stretches:
            turns, shift = len(each.records) // RECORD.size, self.total + 1 - each.first
            self._spans[each.key] = (4 * each.first, 4 * (each.first + turns), 4 * shift)
            self.vectors += [(seq + shift - 1, run) for seq, run in each.vectors]
            openings.append(b"\1".ljust(turns, b"\0"))
            self.total += turns
            self._ends.append(self.total)
        self._records = b"".join(each.records for each in self._stretches)
        self._openings = b"".join(openings)
        self._unmerged = [each for each in self._stretches if each.entries]

    @property
    def size(self) -> int:
        """About, in bytes."""
        entries = sum(len(each.entries) for each in self._unmerged)
        return 13 * self.total + 400 * len(self._ends) + entries + sum(len(run) for _, run in self.vectors)

    def negative(self, number: int) -> int:
        """Below -1, which stands for a message of Turnfold's own."""
        return number - self.total - 2

    def origin(self, negative: int) -> tuple[str, int]:
        """The conversation, and the turn's number there."""
        number = negative + self.total + 2
        key = self._stretches[bisect_left(self._ends, number)].key
        return key, number - self._spans[key][2] // 4

    def tokens(self, negative: int) -> float:
        return TOKENS[self._records[(negative + self.total + 1) * RECORD.size]]

    def postings(self, keys: Sequence[int], merged: Iterable[Found], least: int) -> dict[int, Postings]:
        """Whole terms, the rarest first, for as long as they fit the allowance."""
        turns = dict.fromkeys(keys, 0)
        found: dict[int, set[int]] = {term: set() for term in keys}
        for each in self._unmerged:
            for term, (_, postings) in decode(keys, b"", each.entries).items():
                found[term].update(self._renumbered(each.key, postings))
        allowance = max(least, min(MAX_POSTINGS, self.total))
        for term, held, conversations, blocks in sorted(merged, key=lambda each: each[1]):
            allowance -= held
            if allowance < 0 or conversations is None or blocks is None:
                turns[term] = held
                continue
            for key, block in zip(conversations, blocks, strict=True):
                found[term].update(self._renumbered(key, numbers("I", block)))
        return {
            term: Postings(total, sorted(found[term]))
            for term in keys
            if (total := turns[term] + len(found[term]))
        }

    def _renumbered(self, key: str, postings: Iterable[int]) -> list[int]:
        least, beyond, shift = self._spans.get(key, (0, 0, 0))
        return [posting + shift for posting in postings if least <= posting < beyond]

    def before(
        self, own: Evidence, query: Query, postings: Mapping[int, Postings], similarity: Similarity | None
    ) -> Evidence:
        """These turns and then the current conversation's. Of many, only the pages with the best matches."""
        pages: Sequence[int] = range(-(-self.total // PAGE_TURNS))
        if self.total > WHOLE_TURNS:
            alike = dict.fromkeys(place // PAGE_TURNS for place in similarity.alike()) if similarity else {}
            pages = sorted(
                {*best_pages(query, postings, self.total, MAX_PAGES), *list(alike)[: MAX_PAGES // 2]}
            )
        outline = Outline(pages, _pages_of(self._records, pages, RECORD.size))
        if self.total > WHOLE_TURNS:
            postings = within(postings, outline)
        joined, shift = dict(postings), 4 * len(outline)
        for term, (turns, found) in own.postings.items():
            earlier = joined.get(term, Postings(0, ()))
            joined[term] = Postings(
                earlier.turns + turns, [*earlier.found, *(each + shift for each in found)]
            )
        if similarity or own.similarity:
            column = _pages_of(similarity.column, pages) if similarity else bytes(len(outline))
            similarity = Similarity(
                column + (own.similarity.column if own.similarity else bytes(len(own.outline)))
            )
        openings = _pages_of(self._openings, pages) + b"\1"
        both = _Joined(outline, own.outline, self.negative(0), openings)
        return Evidence(joined, both, self.total + own.total, similarity)


class _Joined(Outline):
    def __init__(self, others: Outline, own: Outline, shift: int, openings: bytes) -> None:
        super().__init__((), others.records + own.records)
        self._others, self._own, self._shift, self._openings = others, own, shift, openings

    def seq(self, place: int) -> int:
        size = len(self._others)
        return self._others.seq(place) + self._shift if place < size else self._own.seq(place - size)

    def day_spans(self) -> list[tuple[int, int]]:
        """A new conversation counts as a new day."""
        edges = {0, *changes(self.days), *compress(count(), self._openings), len(self)}
        return list(pairwise(sorted(edges)))


def _pages_of(column: bytes, pages: Sequence[int], width: int = 1) -> bytes:
    size = PAGE_TURNS * width
    return b"".join([column[page * size : (page + 1) * size] for page in pages])
