"""Sentences such as "thanks!", whose words would only find earlier thanks."""

import re
from functools import cache

from turnfold.recall.terms import terms
from turnfold.text.lists import entries
from turnfold.text.words import normalize

_SENTENCE = re.compile(r"(?<=[.!?,;])\s+|(?<=[\n。])")
_ASKS = re.compile(r"\b(?:who|where|when|which|what (?:is|was|did|does))\b")  # as in "Who is Ty?"
_LONGEST = 120  # characters
_DRAWN_OUT = re.compile(r"([^\W\d])\1{2,}")


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For small talk, and for the words that may stand beside it."""

    def any_of(text: str) -> str:
        phrases = sorted(normalize(text).split(), key=len, reverse=True)
        return "|".join(re.escape(phrase).replace("_", " ") for phrase in phrases)

    lists = dict(entries("small_talk"))
    unspaced, beside = any_of(lists.pop("unspaced")), any_of(lists.pop("beside"))
    spaced = any_of(" ".join(lists.values()))
    return re.compile(rf"(?<!\w)(?:{spaced})(?!\w)|{unspaced}"), re.compile(rf"(?<!\w)(?:{beside})(?!\w)")


def without_small_talk(text: str) -> str:
    """`text` is normalized."""
    return " ".join(sentence for sentence in _SENTENCE.split(text) if not _is_small_talk(sentence))


def _is_small_talk(sentence: str) -> bool:
    if len(sentence) > _LONGEST:
        return False
    talk, beside = _patterns()
    rest, found = talk.subn(" ", _DRAWN_OUT.sub(r"\1", sentence))
    return found > 0 and not _ASKS.search(rest) and not terms(beside.sub(" ", rest))
