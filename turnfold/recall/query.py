"""What a query asks for."""

import re
from dataclasses import dataclass
from datetime import date

from turnfold.recall.dates import Period, periods
from turnfold.recall.postings import key
from turnfold.recall.small_talk import without_small_talk
from turnfold.recall.terms import terms
from turnfold.text.words import normalize

MAX_CHARACTERS = 16_000
MAX_TERMS = 256
_MOST_CODES = 3  # a text with more is pasted code or data, and points to none of them

_WHEN = re.compile(r"\bwhen\b|\bhow long\b|\b(?:what|which) (?:year|month|day|date)\b|什么时候|哪天|いつ")
_ASSISTANT = re.compile(
    r"\b(?:did you|you (?:had |have )?(?:said|told|gave|wrote|made|found|showed|sent|[a-z]{3,}ed))\b"
    r"|\byour (?:earlier|previous|last|answer|advice|suggestion|recommendation)|你(?:之前|曾经?|给我|说|推荐)"
)
_TOKEN = re.compile(r"\w[\w@./:-]{3,80}\w", re.ASCII)
_CODE = re.compile(r"[@_]|[A-Za-z]-?\d|\d{5}|\d[A-Z]{2}|^[A-Z]+$")
_PAST = re.compile(
    r"\b(?:did|have|had|was|were) (?:i|we|my|our)\b|\bremind me\b|\byou (?:remember|recall)\b"
    r"|\bago\b|还记得|上次"
)
_OURSELVES = re.compile(
    r"\b(?:i|my|mine|we|ours?|did|was|were|again|earlier|remind|remember|mis?|mein\w{0,2}|ich|mon|ma|mes|meu|minha|mi[oa]|mijn)\b|[\u0370-\u1fff\u2e80-\ud7ff]"
)


@dataclass(frozen=True, slots=True)
class Query:
    given: str  # as it was written, cut to MAX_CHARACTERS
    text: str  # normalized
    words: dict[int, str]  # by key
    periods: list[Period]
    codes: frozenset[int]  # the keys of its order numbers, addresses and the like

    @property
    def keys(self) -> list[int]:
        return list({*self.words, *(key(period.term) for period in self.periods)})

    @property
    def asks_when(self) -> bool:
        return bool(_WHEN.search(self.text))

    @property
    def asks_assistant(self) -> bool:
        """Whether it is about something that the assistant said."""
        return bool(_ASSISTANT.search(self.text))

    @property
    def asks_about_the_past(self) -> bool:
        return bool(_PAST.search(self.text)) or self.asks_assistant

    @property
    def may_point_back(self) -> bool:
        """Whether it speaks of the user or the past. In other scripts than Latin nothing rules that out."""
        return bool(_OURSELVES.search(self.given.lower())) or self.asks_about_the_past


def parse(text: str, today: date | None = None, *, is_message: bool = False) -> Query:
    """In a long query the question is at one end, and what else matters is a code or a number.

    A message to the assistant, unlike a search, loses its small talk.
    """
    if len(text) > MAX_CHARACTERS:
        text = f"{text[: MAX_CHARACTERS // 2]} {text[-MAX_CHARACTERS // 2 :]}"
    given, text = text, normalize(text)
    if is_message:
        text = without_small_talk(text)
    found = terms(text)
    if len(found) > MAX_TERMS:
        inward = [term for pair in zip(reversed(found), found, strict=True) for term in pair]
        found = [*inward[: MAX_TERMS // 2], *(term for term in inward if not term.isalpha()), *inward]
    words = list(dict.fromkeys(found))[:MAX_TERMS]
    return Query(given, text, {key(word): word for word in words}, periods(text, today), _codes(given))


def _codes(text: str) -> frozenset[int]:
    """Capitals make a code only in a text that has small letters too."""
    tokens = dict.fromkeys(_TOKEN.findall(text.lower() if text.isupper() and " " in text else text))
    codes = frozenset(key(term) for token in tokens if _CODE.search(token) for term in terms(token)[:1])
    return codes if len(codes) <= _MOST_CODES else frozenset()
