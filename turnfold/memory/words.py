"""A sentence's words, the cues among them, and the terms that carry its topic."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product

from turnfold.text.lists import base_forms, entries, word_set
from turnfold.text.scripts import CHINESE_JAPANESE
from turnfold.text.words import normalize, stem

UNSPACED_RUN = re.compile(f"[{CHINESE_JAPANESE}]+")
_WORD = re.compile(r"\w+(?:'\w+)?|[,;:(—–]|-(?= )")
BREAKS = frozenset(",;:(—–-")
_OPENERS = word_set("facts", "openers") | BREAKS
COMMON = word_set("facts", "common") | BREAKS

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
_SYNONYMS = {stem(word): stem(base) for word, base in base_forms("facts", "synonyms").items()}


@dataclass(slots=True)
class _Node:
    tags: set[str] = field(default_factory=set)
    opening_tags: set[str] = field(default_factory=set)
    children: dict[str, "_Node"] = field(default_factory=dict)


def _phrases(file: str) -> list[tuple[str, str]]:
    return [(tag, phrase.strip()) for tag, text in entries(file).items() for phrase in text.split(",")]


def _build_trie() -> dict[str, _Node]:
    root = _Node()
    for tag, phrase in _phrases("cues_english") + _phrases("cues_european"):
        for choice in product(*(word.split("|") for word in normalize(phrase.lstrip("^")).split())):
            node = root
            for word in choice:
                node = node.children.setdefault(word, _Node())
            (node.opening_tags if phrase[0] == "^" else node.tags).add(tag)
    return root.children


_TRIE = _build_trie()
CHAT = frozenset(word for word, node in _TRIE.items() if "chat" in node.tags)
LABELS = frozenset(word for word, node in _TRIE.items() if "label" in node.tags)
_UNSPACED_TAGS = {normalize(phrase): tag for tag, phrase in _phrases("cues_unspaced")}
_UNSPACED_CUE = re.compile("|".join(sorted(_UNSPACED_TAGS, key=len, reverse=True)))
_AVERSIONS = tuple(word_set("facts", "aversion_endings"))
_CONDITIONS = (*_AVERSIONS, *word_set("facts", "illness_endings"))
_DOUBTS = {"vague", "chat"}
_ANYWHERE = {"i": "self", "we": "self", "my": "self", "our": "self", "me": "self", "you": "you"}


def plain_words(text: str) -> list[str]:
    """In lower case, with contractions spelled out. Chinese and Japanese give pairs of characters."""
    plain = normalize(text)
    words = _WORD.findall(plain if plain.isascii() else UNSPACED_RUN.sub(_pairs, plain))
    if _SPELLED_OUT.keys().isdisjoint(words):
        return words
    return [part for word in words for part in _SPELLED_OUT.get(word, (word,))]


def read_words(text: str) -> tuple[list[str], list[str]]:
    """A sentence's words, and the tag of each cue in it."""
    words = plain_words(text)
    tags: list[str] = []
    if not text.isascii() and UNSPACED_RUN.search(text):
        tags = [_UNSPACED_TAGS[cue] for cue in _UNSPACED_CUE.findall(normalize(text))]
    opening, idiom_end, cue_end, says_have = True, 0, 0, "have" in words
    for index, word in enumerate(words):
        node = _TRIE.get(word)
        if node and index >= idiom_end:
            if word in ("always", "never", "no") and _ends_cue("".join(words[index + 1 : index + 2])):
                opening = False
            best, end, at = None, index, index
            while node:
                at += 1
                if opening and node.opening_tags:
                    best, end = node.opening_tags | node.tags, at
                elif node.tags:
                    best, end = node.tags, at
                node = node.children.get(words[at]) if at < len(words) else None
            if best and index < cue_end and best <= _DOUBTS:
                pass  # the "that" of "remember that" is part of the cue
            elif best and "idiom" in best:
                tags.append("idiom")
                idiom_end = end
            elif best:
                tags += best
                cue_end = max(cue_end, end) if end - index > 1 else cue_end
            if word in _ANYWHERE:
                tags.append(_ANYWHERE[word])
        if len(word) > 6 and word.endswith(_CONDITIONS) and (says_have or word.endswith(_AVERSIONS)):
            tags.append("health")
        opening = word in BREAKS or (opening and word in _OPENERS) or word == "please"
    return words, tags


def _ends_cue(word: str) -> bool:
    """Neither "always admired them" nor "no, thanks" is an instruction."""
    return word in BREAKS or (len(word) > 5 and word.endswith("ed") and not word.endswith("eed"))


def _pairs(run: re.Match[str]) -> str:
    text = run[0]
    return f" {' '.join(text[at : at + 2] for at in range(max(len(text) - 1, 1)))} "


def terms_of(words: Iterable[str]) -> frozenset[str]:
    return frozenset(map(_term, set(words) - COMMON))


@lru_cache(maxsize=16384)
def _term(word: str) -> str:
    term = stem(word.removesuffix("'s"))
    return _SYNONYMS.get(term, term)
