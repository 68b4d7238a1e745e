"""Text as index terms. Stored postings depend on these rules, so a change needs a new index."""

import re
import threading
import unicodedata
from functools import lru_cache

import Stemmer

from turnfold.recall.english import IRREGULAR, STOP_WORDS

MAX_TERM = 40  # characters; a longer run is a hash or a blob, and its start identifies it

# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana, Han. Hangul glues on its particles.
_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7a3{_HAN}"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD_BY_ITSELF = re.compile(f"[{_HAN}\uac00-\ud7a3]")
_WORDS_BY_THEMSELVES = re.compile(f"[{_HAN}\uac00-\ud7a3]+")
# `\w` leaves out the vowel signs of Indic scripts, which would cut every word apart.
_LETTERS = r"[\w\u0900-\u0963\u0966-\u0dff]+"
_WORD = re.compile(rf"{_LETTERS}(?:[-./:@']{_LETTERS})*")
_PART = re.compile(r"[^-./:@'_]+")
_DIGITS_OR_LETTERS = re.compile(r"\d+|\D+")
# Accents, and the optional vowel marks of Hebrew and Arabic.
_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_CLITIC = re.compile(r"'(?:s|m|re|ve|d|ll)$")
_STEM_LENGTH = 6

_local = threading.local()  # a stemmer holds state, so threads cannot share one


def normalize(text: str) -> str:
    """Without case, accents or width variants."""
    if text.isascii():
        return text.lower()
    bare = _MARKS.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold().replace("’", "'")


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
        return () if word in STOP_WORDS else (_stem(word[:MAX_TERM]),)
    if word.endswith("n't"):
        return ()
    parts = _PART.findall(_CLITIC.sub("", word))
    found = ["".join(parts)] if len(parts) > 1 else []
    for part in parts:
        found.append(part)
        if len(part) <= 12 and len(pieces := _DIGITS_OR_LETTERS.findall(part)) > 1:
            found += (piece for piece in pieces if len(piece) > 2)
    return tuple(_stem(term[:MAX_TERM]) for term in found if term not in STOP_WORDS)


def _chunk_terms(chunk: str) -> tuple[str, ...]:
    return tuple(term for word in _WORD.findall(chunk) for term in _word_terms(word))


_cached = lru_cache(maxsize=20_000)(_chunk_terms)


def _stem(word: str) -> str:
    if not word.isalpha():
        return word
    if not word.isascii():
        # Cutting the ending off works nearly as well as a stemmer, and needs no guess at the language.
        return word[: max(4, min(len(word) - 2, _STEM_LENGTH))]
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english", 0)
    return str(_local.stemmer.stemWord(IRREGULAR.get(word, word)))
