"""What a query asks for."""

import re
from dataclasses import dataclass
from datetime import date

from turnfold.recall.dates import Period, periods
from turnfold.recall.postings import key
from turnfold.recall.terms import terms
from turnfold.recall.topics import asked_topics
from turnfold.text.words import normalize

MAX_CHARACTERS = 16_000
MAX_TERMS = 256

_WHEN = re.compile(r"\bwhen\b|\bhow long\b|\b(?:what|which) (?:year|month|day|date)\b|什么时候|哪天|いつ")
_ASSISTANT = re.compile(
    r"\b(?:did you|you (?:had |have )?(?:said|told|gave|wrote|made|found|showed|sent|[a-z]{3,}ed))\b"
    r"|\byour (?:earlier|previous|last|answer|advice|suggestion|recommendation)|你(?:之前|曾经?|给我|说|推荐)"
)


@dataclass(frozen=True, slots=True)
class Query:
    text: str  # normalized
    words: dict[int, str]  # by key
    topics: dict[int, float]  # by key: how directly the query asks for it
    periods: list[Period]

    @property
    def keys(self) -> list[int]:
        return list({*self.words, *self.topics, *(key(period.term) for period in self.periods)})

    @property
    def asks_when(self) -> bool:
        return bool(_WHEN.search(self.text))

    @property
    def asks_assistant(self) -> bool:
        """Whether it is about something that the assistant said."""
        return bool(_ASSISTANT.search(self.text))


def parse(text: str, today: date | None = None) -> Query:
    """In a long query the question is at one end, and what else matters is a code or a number."""
    if len(text) > MAX_CHARACTERS:
        text = f"{text[: MAX_CHARACTERS // 2]} {text[-MAX_CHARACTERS // 2 :]}"
    text = normalize(text)
    found = terms(text)
    if len(found) > MAX_TERMS:
        inward = [term for pair in zip(reversed(found), found, strict=True) for term in pair]
        found = [*inward[: MAX_TERMS // 2], *(term for term in inward if not term.isalpha()), *inward]
    words = list(dict.fromkeys(found))[:MAX_TERMS]
    topics = {key(topic): strength for topic, strength in asked_topics(words).items()}
    return Query(text, {key(word): word for word in words}, topics, periods(text, today))
