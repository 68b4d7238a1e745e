"""What an evaluation plays and asks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from turnfold.messages.turn import Turn


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    answers: tuple[str, ...]  # any one is right; empty when there is no short answer
    kind: str
    evidence: tuple[int, ...]
    planted: bool = False


@dataclass(frozen=True, slots=True)
class PlantedFact:
    """`text` holds one of `answers`, which is how the fact is recognized in other words."""

    kind: str
    text: str
    question: str
    answers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Value:
    """What the user gave a slot in one turn. It is not `current` if a later turn changed it."""

    turn: int
    slot: str
    text: str
    current: bool


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    turns: Sequence[Turn]
    questions: Sequence[Question] = ()
    filler: frozenset[int] | None = None  # turns with nothing to remember; None if no turn says either way
    preferences: Sequence[int] = ()  # the turns that state one
    values: Sequence[Value] = ()

    @property
    def judges_facts(self) -> bool:
        """Whether it has labels that need no question to be asked."""
        return self.filler is not None or bool(self.preferences or self.values)

    @property
    def is_labelled(self) -> bool:
        return bool(self.questions) or self.judges_facts

    def first(self, count: int) -> "Sample":
        """The first turns, with the labels that they can be judged by."""
        questions = [question for question in self.questions if max(question.evidence) <= count]
        # Which value of a slot is current was labelled for the whole conversation.
        unfinished = {value.slot for value in self.values if value.turn > count}
        return replace(
            self,
            turns=self.turns[:count],
            questions=questions,
            preferences=[seq for seq in self.preferences if seq <= count],
            values=[value for value in self.values if value.slot not in unfinished],
        )
