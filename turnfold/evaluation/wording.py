"""Compares wording, with no judge model: by words, without case, punctuation or English endings."""

import re
from collections.abc import Iterable
from functools import lru_cache

from turnfold.text.scripts import CHINESE_JAPANESE
from turnfold.text.words import normalize, stem

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(rf"[{CHINESE_JAPANESE}]|[^\W_{CHINESE_JAPANESE}]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_FILLERS = frozenset({"a", "an", "the", "and"})


def words(text: str) -> list[str]:
    return [stem(word) for word in _WORD.findall(_THOUSANDS.sub("", normalize(text)))]


def mentions(text: str, phrases: Iterable[str]) -> bool:
    """Whether the words of one of the phrases stand in the text, whole and in a row."""
    said = _spaced(text)
    return any(_spaced(phrase) in said for phrase in phrases)


def answer_score(reply: str, answers: Iterable[str]) -> float:
    """The share of an expected answer's words that the reply holds, for the answer that fits best."""
    said = set(words(reply))
    wanted = [set(found) - _FILLERS or set(found) for found in map(words, answers) if found]
    return max((len(each & said) / len(each) for each in wanted), default=0.0)


@lru_cache(maxsize=4096)
def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "
