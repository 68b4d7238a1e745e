"""Text as index terms. Stored postings depend on these rules, so a change must raise analyzer.RULES."""

import re
from functools import lru_cache

from turnfold.text.lists import word_set
from turnfold.text.scripts import HAN, HANGUL, INDIC, UNSPACED
from turnfold.text.words import normalize, stem

MAX_TERM = 40  # characters; a longer run is a hash or a blob, and its start identifies it

_STOP_WORDS = word_set("english", "stop_words")
_RUN = re.compile(f"[{UNSPACED}]+")
_WORD_BY_ITSELF = re.compile(f"[{HAN}{HANGUL}]")
_WORDS_BY_THEMSELVES = re.compile(f"[{HAN}{HANGUL}]+")
_LETTERS = rf"[\w{INDIC}]+"
_WORD = re.compile(rf"{_LETTERS}(?:[-./:@']{_LETTERS})*")
_PART = re.compile(r"[^-./:@'_]+")
_DIGITS_OR_LETTERS = re.compile(r"\d+|\D+")
# Arabic and Hebrew join "the", "and", "in" and the like to the word. A word may also just start with those
# letters, so it counts with and without them.
_PREFIX = re.compile("[وف]?(?:[بك]?ال|لل)(?=..)|(?:[وفبلك]|[והבכלמש])(?=...)")
_MOST_PREFIXES = 3
_CLITIC = re.compile(r"'(?:s|m|re|ve|d|ll)$")


def terms(text: str) -> list[str]:
    """Every term of a text, with repeats."""
    text = normalize(text)
    found: list[str] = []
    if not text.isascii():
        for run in _RUN.findall(text):
            found += map(str.__add__, run, run[1:])
            found += _WORD_BY_ITSELF.findall(run) if len(run) > 1 else [run]
        text = _RUN.sub(" ", text)
    for chunk in text.split():
        found += _cached(chunk) if len(chunk) <= MAX_TERM else _chunk_terms(chunk)
    return found


def fragments(text: str) -> set[str]:
    """Characters that a normalized text uses only inside longer words: a hint for recall, but no match."""
    runs = _WORDS_BY_THEMSELVES.findall(text)
    return set("".join(runs)) - set(runs)


def _word_terms(word: str) -> tuple[str, ...]:
    """A code or an address counts whole and by its parts, so `QX7-4418`, `qx74418` and `4418` all meet."""
    if word.isalpha():
        return () if word in _STOP_WORDS else _stems(word[:MAX_TERM])
    if word.endswith("n't"):
        return ()
    parts = _PART.findall(_CLITIC.sub("", word))
    found = ["".join(parts)] if len(parts) > 1 else []
    for part in parts:
        found.append(part)
        if len(part) <= 12 and len(pieces := _DIGITS_OR_LETTERS.findall(part)) > 1:
            found += (piece for piece in pieces if len(piece) > 2)
    return tuple(stem(term[:MAX_TERM]) for term in found if term not in _STOP_WORDS)


def _stems(word: str) -> tuple[str, ...]:
    forms = [word]
    while len(forms) <= _MOST_PREFIXES and (prefix := _PREFIX.match(forms[-1])):
        forms.append(forms[-1][prefix.end() :])
        if prefix.end() > 1:
            del forms[-2]  # with its article, the start of a word says too little
            break
    return tuple(dict.fromkeys(map(stem, forms)))


def _chunk_terms(chunk: str) -> tuple[str, ...]:
    return tuple(term for word in _WORD.findall(chunk) for term in _word_terms(word))


_cached = lru_cache(maxsize=20_000)(_chunk_terms)
