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
class Sample:
    id: str
    turns: Sequence[Turn]
    questions: Sequence[Question] = ()

    def first(self, count: int) -> "Sample":
        """The first turns, with the questions that they can answer."""
        questions = [question for question in self.questions if max(question.evidence) <= count]
        return replace(self, turns=self.turns[:count], questions=questions)
