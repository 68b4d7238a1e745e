"""Sentences such as "thanks!", whose words would only find earlier thanks."""

import re
from functools import cache

from turnfold.recall.terms import terms
from turnfold.text.lists import entries
from turnfold.text.words import normalize

_SENTENCE = re.compile(r"(?<=[.!?,;])\s+|(?<=[\n。])")
_LONGEST = 120  # characters
_DRAWN_OUT = re.compile(r"([^\W\d])\1{2,}")


@cache
def _pattern() -> re.Pattern[str]:
    def any_of(text: str) -> str:
        phrases = sorted(normalize(text).split(), key=len, reverse=True)
        return "|".join(re.escape(phrase).replace("_", " ") for phrase in phrases)

    lists = dict(entries("small_talk"))
    unspaced = any_of(lists.pop("unspaced"))
    return re.compile(rf"(?<!\w)(?:{any_of(' '.join(lists.values()))})(?!\w)|{unspaced}")


def without_small_talk(text: str) -> str:
    """`text` is normalized."""
    return " ".join(sentence for sentence in _SENTENCE.split(text) if not _is_small_talk(sentence))


def _is_small_talk(sentence: str) -> bool:
    if len(sentence) > _LONGEST:
        return False
    rest, found = _pattern().subn(" ", _DRAWN_OUT.sub(r"\1", sentence))
    return found > 0 and not terms(rest)
