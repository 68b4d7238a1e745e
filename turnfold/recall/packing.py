"""Choosing the turns that fit: first by the outline's sizes, then by a true count."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from turnfold.formats import CHAT, Format, Message
from turnfold.memory.withdrawal import without_withdrawn
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.recall.outline import TOKENS, Outline
from turnfold.recall.quoting import DATE_TOKENS, FRAME_TOKENS, frame, quote
from turnfold.steps.facts import Withdrawal
from turnfold.text.tokens import Counter

MAX_TURNS = 1000
_MARGIN = 0.995  # of the room, so that the true count seldom has to be made twice
_PATIENCE = 20  # misfits, after which what is left of the room is not worth filling


class Recalled(NamedTuple):
    message: Message
    seqs: tuple[int, ...]
    tokens: int


class Candidate(NamedTuple):
    seq: int
    tokens: float
    day: int


def candidates(outline: Outline, places: Iterable[int], present: Collection[int]) -> Iterable[Candidate]:
    for place in places:
        if (size := outline.sizes[place]) and (seq := outline.seq(place)) not in present:
            yield Candidate(seq, TOKENS[size] - 1, outline.days[place])


def choose(ranked: Iterable[Candidate], room: float) -> list[Candidate]:
    chosen: list[Candidate] = []
    days: set[int] = set()
    left, misfits = room * _MARGIN - FRAME_TOKENS, 0
    for candidate in ranked:
        cost = candidate.tokens + (0 if candidate.day in days else DATE_TOKENS)
        if cost <= left:
            chosen.append(candidate)
            days.add(candidate.day)
            left -= cost
        else:
            misfits += left < room / 4
        if left < 8 or misfits == _PATIENCE or len(chosen) == MAX_TURNS:
            break
    return chosen


def assemble(
    chosen: Sequence[Candidate],
    turns: Iterable[tuple[int, int, Message]],
    room: int,
    count: Counter,
    format: Format = CHAT,
    withdrawals: Sequence[Withdrawal] = (),
) -> Recalled | None:
    """`chosen` is best first. `turns` are number, day and message, and lack any turn removed meanwhile."""
    quotes = {
        seq: (day, quote(seq, message, text))
        for seq, day, message in turns
        if (text := without_withdrawn(seq, plain_text(message), withdrawals))
    }
    kept = available = [candidate for candidate in chosen if candidate.seq in quotes]
    while kept:
        seqs = tuple(sorted(candidate.seq for candidate in kept))
        message = format.write("user", frame(map(quotes.__getitem__, seqs)))
        tokens = count_message(message, count)
        if tokens <= room:
            return Recalled(message, seqs, tokens)
        # The estimate was low, or the counter is another: shrink in proportion, which always makes progress.
        estimate = FRAME_TOKENS + sum(c.tokens for c in kept) + DATE_TOKENS * len({c.day for c in kept})
        kept = choose(available, estimate * max(room / tokens, 0.5) - 1)
    return None
