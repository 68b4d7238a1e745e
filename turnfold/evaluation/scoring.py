"""Scores each question against each context."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from turnfold.client import Turnfold
from turnfold.errors import BudgetExceeded
from turnfold.evaluation.methods import METHODS, Method, truncate, without_facts
from turnfold.evaluation.samples import Question, Sample
from turnfold.evaluation.wording import mentions
from turnfold.formats import Message
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.recall.quoting import OPENING

_REPLACED_FACT = re.compile(r"^#\d+ [^:\n]{1,80} \(replaced by #\d+\): .*$", re.MULTILINE)
_QUOTE_NUMBER = re.compile(r"^#\d+ ", re.MULTILINE)
_RECALL_NUMBER = re.compile(r"^\d+ (?=[^:\n]{1,80}:)", re.MULTILINE)


@dataclass(frozen=True)
class Prompt:
    """A context. Its tokens are counted again here, so that no method is taken at its word."""

    messages: Sequence[Message]
    tokens: int
    error: str | None = None  # why there is none within the budget

    @classmethod
    def within(cls, budget: int, make: Callable[[], Sequence[Message]]) -> "Prompt":
        try:
            messages = make()
        except BudgetExceeded as error:
            return cls([], 0, str(error))
        tokens = sum(map(count_message, messages))
        if tokens > budget:
            return cls([], 0, f"the context takes {tokens:,} tokens; the budget is {budget:,}.")
        return cls(messages, tokens)

    @cached_property
    def texts(self) -> list[str]:
        return [plain_text(message) for message in self.messages]

    def recall(self, evidence: Sequence[str]) -> float:
        """The share of the evidence turns whose whole text stands in one of the messages."""
        return sum(any(turn in text for text in self.texts) for turn in evidence) / len(evidence)

    def keeps(self, answers: Sequence[str]) -> bool:
        return any(mentions(_stated(text), answers) for text in self.texts)


def _stated(text: str) -> str:
    """Without turn numbers, which could pass for a value, and without facts marked as replaced.

    Nothing supersedes a planted fact, so that mark would make it as good as lost.
    """
    numbers = _RECALL_NUMBER if text.startswith(OPENING) else _QUOTE_NUMBER
    return numbers.sub("", _REPLACED_FACT.sub("", text))


@dataclass
class Score:
    conversation: str
    question: Question
    budget: int
    method: Method
    tokens: int
    recall: float
    kept: bool | None  # for a planted fact
    error: str | None = None
    reply: str | None = None
    answer_score: float | None = None
    answer_error: str | None = None


def score(
    tf: Turnfold, id: str, sample: Sample, budget: int, recall_tokens: int | None = None
) -> Iterator[tuple[Score, Prompt]]:
    """One method after another, so that an answering model can use its prompt cache."""
    fixed = {
        "truncation": Prompt.within(budget, lambda: truncate(sample.turns, budget)),
        "summary": Prompt.within(budget, lambda: without_facts(tf.context(id, max_tokens=budget))),
        "facts": Prompt.within(budget, lambda: tf.context(id, max_tokens=budget).messages),
    }

    def with_recall(question: Question) -> Prompt:
        return Prompt.within(
            budget,
            lambda: (
                tf.context(id, max_tokens=budget, query=question.text, recall_tokens=recall_tokens).messages
            ),
        )

    for method in METHODS:
        for question in sample.questions:
            prompt = fixed.get(method) or with_recall(question)
            recall = prompt.recall([plain_text(sample.turns[seq - 1].message) for seq in question.evidence])
            kept = prompt.keeps(question.answers) if question.planted else None
            yield (
                Score(sample.id, question, budget, method, prompt.tokens, recall, kept, prompt.error),
                prompt,
            )
