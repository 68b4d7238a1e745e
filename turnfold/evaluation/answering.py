"""Asks a model the questions."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from turnfold.errors import ModelError
from turnfold.evaluation.methods import METHODS, Method
from turnfold.evaluation.samples import Question, Sample
from turnfold.evaluation.scoring import Prompt, Score
from turnfold.evaluation.wording import answer_score
from turnfold.formats import Message, role_of
from turnfold.messages.text import plain_text
from turnfold.steps.model import Model

_REQUEST = "{}\nAnswer in one short sentence, from our conversation."
_REPLY_TOKENS = 200
_ATTEMPTS = 4
_WORTH_RETRYING = ("adapted", "unavailable", "rate_limited", "cut_off")
_LONGEST_PAUSE = 60
_FAILURES_IN_A_ROW = 3  # then the provider is taken to be down, and the rest are not asked


@dataclass
class Answerer:
    model: Model
    methods: Collection[Method] = METHODS
    most: int | None = None  # questions for each conversation
    retry_seconds: float = 2
    _failures: int = 0
    _given_up: str | None = None

    def chosen(self, sample: Sample) -> list[Question]:
        return [question for question in sample.questions if question.answers][: self.most]

    def answer(self, score: Score, prompt: Prompt) -> None:
        """A question that could not be asked gets an error and no score."""
        score.answer_error = prompt.error or self._given_up
        if score.answer_error:
            return
        asked = {"role": "user", "content": _REQUEST.format(score.question.text)}
        try:
            score.reply = self._ask([*filter(None, map(_as_chat, prompt.messages)), asked])
        except ModelError as error:
            score.answer_error = str(error)
            self._failures += error.kind in ("unavailable", "rate_limited")
            if error.kind == "setup" or self._failures >= _FAILURES_IN_A_ROW:
                self._given_up = str(error)
        else:
            self._failures = 0
            score.answer_score = answer_score(score.reply, score.question.answers)

    def _ask(self, messages: list[Message]) -> str:
        for attempt in range(_ATTEMPTS - 1):
            try:
                return self.model.complete(messages, max_tokens=_REPLY_TOKENS << attempt).text
            except ModelError as error:
                if error.kind not in _WORTH_RETRYING:
                    raise
                if error.kind in ("unavailable", "rate_limited"):
                    time.sleep(min(error.retry_after or self.retry_seconds * 2**attempt, _LONGEST_PAUSE))
        return self.model.complete(messages, max_tokens=_REPLY_TOKENS << _ATTEMPTS - 1).text


def _as_chat(message: Message) -> Message | None:
    """Plain text, which any endpoint takes whatever the conversation's format. Many ignore `name`."""
    role, text, name = role_of(message), plain_text(message), message.get("name")
    if not text:
        return None
    if role == "tool":
        return {"role": "user", "content": f"[Tool result] {text}"}
    return {"role": role, "content": f"{name}: {text}" if "role" in message and name else text}
