"""What a step's handler is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnfold.messages.turn import Turn
from turnfold.steps.facts import Claim, Fact, Notes
from turnfold.steps.model import Model
from turnfold.text.tokens import Counter, count_text


class Position(NamedTuple):
    """The first text that a summary has not read: a turn, and an offset that the step defines."""

    seq: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class CompressInput:
    turns: tuple[Turn, ...]  # oldest first, never empty of work: the turns or a summary to shrink
    summary: str | None  # the previous summary, without its facts
    facts: tuple[Fact, ...]
    max_tokens: int  # the cap on the new summary's text
    model: Model  # metered: it refuses more calls than the step declared
    params: Mapping[str, Any] = field(default_factory=dict)
    offset: int = 0  # how far into turns[0] an earlier piece has read
    attempt: int = 0  # how many replies for this range have been refused
    count: Counter = count_text
    facts_tokens: int = 0  # the room that facts are sure to get after the summary
    notes: Notes = field(default_factory=Notes)
    keep_secrets: bool = False


@dataclass(frozen=True, slots=True)
class Compression:
    text: str
    claims: tuple[Claim, ...] = ()  # facts that a model proposed; the engine checks them
    resume: Position | None = None  # set when only a first piece of the turns was read
    prompt_version: str | None = None


@dataclass(frozen=True, slots=True)
class TrimInput:
    groups: tuple[tuple[Turn, ...], ...]  # oldest first; each is kept or dropped whole
    current: tuple[Turn, ...]  # the tool exchange in progress: only its results may change
    excess: int | None  # tokens to remove; None asks for all that the step can remove
    current_room: int  # tokens that `current` may take once everything else has given way
    newest_user: int  # the number of the newest user turn, which no step is given
    model: Model
    params: Mapping[str, Any] = field(default_factory=dict)
    count: Counter = count_text

    @property
    def turns(self) -> list[Turn]:
        return [turn for group in (*self.groups, self.current) for turn in group]


CompressHandler = Callable[[CompressInput], str | Compression]
TrimHandler = Callable[[TrimInput], Sequence[Turn]]


@dataclass(frozen=True, slots=True)
class Candidate:
    id: str
    kind: str
    max_calls: int
    loss_ratio: float | None = None  # of a local trim, with earlier trims included
    meets_target: bool | None = None
    excluded: str | None = None  # why it cannot be chosen


@dataclass(frozen=True, slots=True)
class SelectorInput:
    candidates: tuple[Candidate, ...]  # the feasible steps only
    calls: int  # what the chosen steps may declare in all
    turns: tuple[Turn, ...]  # those that the steps would reduce
    tokens: int
    max_tokens: int | None  # the request's budget; None in a fold
    model: Model


Selector = Callable[[SelectorInput], Sequence[str]]
