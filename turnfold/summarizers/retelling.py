"""Tells a reply about the summarizer's instructions from one about the turns.

Sharing few words with the turns proves nothing: a paraphrase or a translation may share none. So a reply is
refused only for what it does hold: mostly the instructions' words, in pairs that the turns do not have.
"""

import re
from collections.abc import Sequence
from functools import cache

from turnfold.summarizers.prompt import RULES
from turnfold.text.lists import entries, word_set
from turnfold.text.words import normalize, stem

_WORD = re.compile(r"[^\W\d_]{3,24}|\d{1,24}")
# "No facts, goals or decisions yet" is a fair summary of small talk.
_ABSENCE = re.compile(r"\b(?:no|none|nothing|without|any)\b[^.;\n]*")
_PROMPT_TERMS = ("running summary", "previous summary", "new turns")
_READ = 8000  # characters of a reply
_LEAST_WORDS = 6  # different ones; a stock sentence about "key facts and decisions" has fewer
_LEAST_SHARE = 0.55
_NEAR = 3  # words
# Words. A longer text holds most common words by chance. Each refusal shrinks the piece towards this size.
_SHORT = 400


def retells_rules(reply: str, shown: str) -> bool:
    """`shown` is the quoted text that the model was given: the turns and the previous summary."""
    reply = _ABSENCE.sub("", reply[:_READ].lower())
    words = _stems(reply)
    borrowed = set(words) & _instruction_stems()
    evidence = len(borrowed) + sum(term in reply for term in _PROMPT_TERMS)
    if evidence < _LEAST_WORDS or len(borrowed) < _LEAST_SHARE * len(set(words)):
        return False
    # The conversation may itself be about writing summaries.
    said = _stems(shown)
    if len(said) <= _SHORT and len(borrowed.intersection(said)) * 2 > len(borrowed):
        return False
    pairs = _pairs(words, borrowed)
    return len(pairs & _pairs(said, borrowed)) * 3 < len(pairs)


def _stems(text: str) -> list[str]:
    """Without the words that any summary may hold."""
    stop, neutral = _stop_words(), _neutral_stems()
    stems = (stem(word) for word in map(normalize, _WORD.findall(text)) if word not in stop)
    return [each for each in stems if each not in neutral]


def _pairs(words: Sequence[str], wanted: set[str]) -> set[frozenset[str]]:
    return {
        frozenset((word, later))
        for at, word in enumerate(words)
        if word in wanted
        for later in words[at + 1 : at + 1 + _NEAR]
        if later in wanted and later != word
    }


@cache
def _stop_words() -> frozenset[str]:
    return word_set("english", "stop_words")


@cache
def _neutral_stems() -> frozenset[str]:
    return frozenset(map(stem, word_set("instructions", "neutral")))


@cache
def _instruction_stems() -> frozenset[str]:
    lists = entries("instructions")
    return frozenset(_stems(f"{RULES} {lists['task']} {lists['synonyms']}"))
