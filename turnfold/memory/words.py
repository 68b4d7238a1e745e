"""A sentence's words, and the terms among them that carry its topic."""

import re
from collections.abc import Iterable
from functools import lru_cache

from turnfold.text.lists import base_forms, word_set
from turnfold.text.scripts import CHINESE_JAPANESE
from turnfold.text.words import normalize, stem

UNSPACED_RUN = re.compile(f"[{CHINESE_JAPANESE}]+")
_WORD = re.compile(r"\w+(?:'\w+)?|[,;:(—–]|-(?= )")
COMMON = word_set("facts", "common") | frozenset(",;:(—–-")
_COMMON_CHARACTERS = word_set("facts", "common_characters")

_ENGLISH = frozenset({"my", "our", "his", "her", "their", "your", "the", "i"})
_ENDINGS = {"m": "am", "re": "are", "ve": "have", "ll": "will", "d": "would"}
_SPELLED_OUT = {
    **{
        f"{who}'{short}": (who, full)
        for who in word_set("facts", "contracting_pronouns")
        for short, full in _ENDINGS.items()
    },
    **{f"{who}'s": (who, "is") for who in word_set("facts", "contracting_with_is")},
    **{
        f"{verb}{ending}": (verb, "not")
        for verb in word_set("facts", "contracting_with_not")
        for ending in ("n't", "nt")
    },
    "can't": ("cannot",),
    "cant": ("cannot",),
    "won't": ("will", "not"),
    "let's": ("let", "us"),
    "im": ("i", "am"),
    "pls": ("please",),
    "plz": ("please",),
}
_SYNONYMS = base_forms("facts", "synonyms")
_SYNONYM_STEMS = {stem(word): stem(base) for word, base in _SYNONYMS.items()}


def plain_words(text: str) -> list[str]:
    """In lower case, with contractions spelled out. Chinese and Japanese give pairs of characters."""
    plain = normalize(text)
    words = _WORD.findall(plain if plain.isascii() else UNSPACED_RUN.sub(_pairs, plain))
    if "son" in words and not _ENGLISH.isdisjoint(words):
        words = ["sons" if word == "son" else word for word in words]  # "son" is a common word of Spanish
    if _SPELLED_OUT.keys().isdisjoint(words):
        return words
    return [part for word in words for part in _SPELLED_OUT.get(word, (word,))]


def _pairs(run: re.Match[str]) -> str:
    text = run[0]
    return f" {' '.join(text[at : at + 2] for at in range(max(len(text) - 1, 1)))} "


def terms_of(words: Iterable[str]) -> frozenset[str]:
    return frozenset(filter(None, map(term, set(words) - COMMON)))


def terms_in(text: str) -> frozenset[str]:
    return terms_of(plain_words(text))


@lru_cache(maxsize=16384)
def term(word: str) -> str:
    """Empty for a word that carries no topic."""
    if word in COMMON or (len(word) <= 2 and not _COMMON_CHARACTERS.isdisjoint(word)):
        return ""
    stemmed = stem(word.removesuffix("'s"))
    return _SYNONYM_STEMS.get(stemmed, stemmed)


class WordList:
    """Lists in data/facts.txt, as one. Chinese and Japanese entries are found inside a run of characters."""

    def __init__(self, *names: str) -> None:
        entries = {
            normalize(word)
            for name in names
            for entry in word_set("facts", name)
            for word in entry.split("/")
        }
        unspaced = sorted(filter(UNSPACED_RUN.match, entries), key=lambda word: (-len(word), word))
        self.words = frozenset(entries.difference(unspaced))
        self._unspaced = re.compile("|".join(unspaced) or "(?!)")

    def is_in(self, text: str, words: Iterable[str]) -> bool:
        return not self.words.isdisjoint(words) or (not text.isascii() and bool(self._unspaced.search(text)))

    def opens(self, text: str, words: list[str]) -> bool:
        return self.is_in(text[:1], words[:1])

    def before(self, text: str) -> str:
        """The text up to the first Chinese or Japanese entry."""
        return self._unspaced.split(text, 1)[0]

    def others_in(self, text: str) -> list[str]:
        """The words of a text that are not in the list."""
        words = plain_words(text if text.isascii() else self._unspaced.sub(" ", text))
        return [word for word in words if word not in self.words]
