"""Choosing the turns that fit: first by the outline's sizes, then by a true count."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from turnfold.formats import CHAT, Format, Message
from turnfold.memory.withdrawal import without_withdrawn
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.recall.passages import passage
from turnfold.recall.query import Query
from turnfold.recall.quoting import DATE_TOKENS, FRAME_TOKENS, frame, quote
from turnfold.steps.facts import Withdrawal
from turnfold.text.tokens import Counter, count_text

MAX_TURNS = 1000
LEAST_PART_TOKENS, _PART_TOKENS = 32, 256
_MARGIN = 0.995  # of the room, so that the true count seldom has to be made twice
_WORTH_A_PART = 0.1  # of a turn that would have fitted, had others not come first

Span = tuple[int, int]  # of a turn's text


class Candidate(NamedTuple):
    seq: int
    tokens: float
    day: int
    worth: float = 0  # the chance that the reply needs it
    is_part: bool = False
    place: str = ""  # the label of its conversation, if that is another one

    @property
    def heading_tokens(self) -> int:
        return DATE_TOKENS + (count_text(self.place) + 1 if self.place else 0)


class Origin(NamedTuple):
    """Of a turn from another conversation."""

    conversation: str
    seq: int
    withdrawals: Sequence[Withdrawal]


class Quoting(NamedTuple):
    """All that decides the message, besides the turns."""

    today: int  # as a day's number
    count: Counter = count_text
    format: Format = CHAT
    withdrawals: Sequence[Withdrawal] = ()
    origins: Mapping[int, Origin] = {}  # by their negative numbers


class Recalled(NamedTuple):
    message: Message
    seqs: tuple[int, ...]
    tokens: int
    parts: dict[int, Span]
    today: int


def part_tokens(room: float) -> float:
    """What a turn gets that is too large for `room`."""
    free = room * _MARGIN - FRAME_TOKENS - DATE_TOKENS
    return min(_PART_TOKENS, max(free / 3, min(free, 3 * LEAST_PART_TOKENS)))


class Packing:
    """The candidates taken so far. The room may differ from one to the next."""

    def __init__(self) -> None:
        self.chosen: dict[int, Candidate] = {}
        self._headings: set[tuple[int, str]] = set()
        self._tokens = 0.0

    @property
    def tokens(self) -> int:
        return int((self._tokens + FRAME_TOKENS) / _MARGIN) + 1 if self.chosen else 0

    def offer(self, candidate: Candidate, room: float) -> None:
        heading = 0 if (candidate.day, candidate.place) in self._headings else candidate.heading_tokens
        left = room * _MARGIN - FRAME_TOKENS - self._tokens - heading
        if candidate.tokens > left:
            if candidate.worth < _WORTH_A_PART or left < LEAST_PART_TOKENS:
                return
            worth = candidate.worth if candidate.is_part else candidate.worth / 2
            candidate = candidate._replace(tokens=min(left, part_tokens(room)), worth=worth, is_part=True)
        if len(self.chosen) < MAX_TURNS:
            self.chosen[candidate.seq] = candidate
            self._headings.add((candidate.day, candidate.place))
            self._tokens += candidate.tokens + heading

    def remove(self, seq: int) -> None:
        if candidate := self.chosen.pop(seq, None):
            self._tokens -= candidate.tokens


def choose(ranked: Iterable[Candidate], room: float) -> list[Candidate]:
    packing = Packing()
    for candidate in ranked:
        packing.offer(candidate, room)
    return list(packing.chosen.values())


def assemble(
    chosen: Sequence[Candidate],
    turns: Iterable[tuple[int, int, Message]],
    room: int,
    quoting: Quoting,
    parts_by: Query | Mapping[int, Span],
) -> Recalled | None:
    """`chosen` is best first. `turns` are number, day and message, and lack any turn removed meanwhile."""
    found = {}
    for number, day, message in turns:
        _, seq, withdrawals = quoting.origins.get(number) or ("", number, quoting.withdrawals)
        if text := without_withdrawn(seq, plain_text(message), withdrawals):
            found[number] = seq, day, message, text
    kept = available = [candidate for candidate in chosen if candidate.seq in found]
    while kept:
        parts, quotes = {}, []
        for candidate in (in_order := sorted(kept)):
            seq, day, message, text = found[candidate.seq]
            if candidate.is_part and (span := _span(candidate, message, text, parts_by)) != (0, len(text)):
                parts[candidate.seq] = span
            quotes.append((day, quote(seq, message, text, parts.get(candidate.seq))))
        places = [each.place or "in this conversation" for each in in_order] if in_order[0].place else ()
        message = quoting.format.write("user", frame(quotes, quoting.today, places))
        tokens = count_message(message, quoting.count)
        if tokens <= room:
            return Recalled(message, tuple(sorted(each.seq for each in kept)), tokens, parts, quoting.today)
        # The estimate was low, or the counter is another: shrink in proportion, which always makes progress.
        headings = {(each.day, each.place): each.heading_tokens for each in kept}
        estimate = FRAME_TOKENS + sum(each.tokens for each in kept) + sum(headings.values())
        kept = choose(available, estimate * max(room / tokens, 0.5) - 1)
    return None


def _span(candidate: Candidate, message: Message, text: str, parts_by: Query | Mapping[int, Span]) -> Span:
    if not isinstance(parts_by, Query):
        return parts_by[candidate.seq]
    width = 5 * int(candidate.tokens)
    while True:
        span = passage(text, parts_by, width)
        tokens = count_text(quote(candidate.seq, message, text, span))
        if tokens <= candidate.tokens or width <= 8:
            return span
        width = int(0.95 * (span[1] - span[0]) * candidate.tokens / tokens)
