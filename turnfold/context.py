"""What `context` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal, overload


class TurnNumbers(Sequence[int]):
    """Turn numbers, held as ranges: a worker that is far behind can leave out a million."""

    def __init__(self, ranges: Sequence[range] = ()) -> None:
        self.ranges = tuple(ranges)

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.ranges)

    def __contains__(self, seq: object) -> bool:
        return any(seq in numbers for numbers in self.ranges)

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> list[int]: ...
    def __getitem__(self, index: int | slice) -> int | list[int]:
        if isinstance(index, slice):
            return list(self)[index]
        return next(islice(self, range(len(self))[index], None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"[{', '.join(f'{r[0]}..{r[-1]}' if len(r) > 1 else str(r[0]) for r in self.ranges)}]"


@dataclass(frozen=True, slots=True)
class GaveWay:
    """What the context would have held with no budget, and lacks so that recalled turns have room."""

    turns: Sequence[int]  # some may be among the recalled
    summary_tokens: int
    facts_tokens: int


@dataclass(frozen=True, slots=True)
class FromElsewhere:
    """A fact or a recalled turn of one of the user's other conversations."""

    conversation: str
    seq: int
    kind: Literal["fact", "turn", "part of a turn"]


@dataclass(slots=True)
class Report:
    last_seq: int
    lag: int  # turns that a due fold has yet to take; 0 when none is due
    seqs: list[int | None]  # the turn behind each message; None for one that Turnfold wrote
    left_out: TurnNumbers  # neither covered by the stored summary nor in the context
    cleared: Sequence[int] = ()
    shortened: Sequence[int] = ()
    recalled: Sequence[int] = ()
    steps: Sequence[str] = ()  # the local steps that this read ran
    merged: Sequence[int] = ()  # by the strict layout; `seqs` gives the first turn of each message
    recalled_in_part: Sequence[int] = ()
    gave_way: GaveWay | None = None
    matched_by: Literal["words", "words and meaning"] | None = None  # None if nothing was looked for
    encoder_note: str | None = None  # why some turns, or all, could not match by meaning
    elsewhere: Sequence[FromElsewhere] = ()
    unread_conversations: int = 0  # the user's others that workers are too far behind on to be read whole


@dataclass(slots=True)
class Context:
    messages: list[Any]  # Any, so that every SDK's parameter type accepts them
    tokens: int
    summary: str | None
    summarized_through: int
    report: Report
