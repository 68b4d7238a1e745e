"""Compares wording, with no judge model: by words, without case, punctuation or English endings."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import Stemmer

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_FILLERS = frozenset({"a", "an", "the", "and"})
_STEMMER = Stemmer.Stemmer("english")


def words(text: str) -> list[str]:
    plain = _THOUSANDS.sub("", unicodedata.normalize("NFKC", text).casefold())
    return list(_STEMMER.stemWords(_WORD.findall(plain)))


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
