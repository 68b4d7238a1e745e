"""The stretch of a long text that a query is about."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from turnfold.recall.query import Query
from turnfold.recall.terms import terms
from turnfold.text.scripts import UNSPACED

_WORDS = re.compile(rf"(?=([{UNSPACED}]{{2}}))|([{UNSPACED}]|[^\W{UNSPACED}]{{2,}})")
_MOST_WORDS, _MOST_HITS = 32, 200  # hits of one word
_MOST_LOOKS = 10_000
_START = 6  # letters that stand for a word
_LETTERS = re.compile("[a-z]+")
_BREAKS = (re.compile(r"\n|[.!?] |[。！？]"), re.compile(r"[\s,，]"))


def best_start(text: str, query: Query, width: int) -> int:
    """A little before the stretch that holds the most of the query's words, rare ones counting more."""
    lowered = text.lower()
    if len(lowered) != len(text):  # only İ does this
        lowered = text.replace("İ", "i").lower()
    hits: list[tuple[int, str]] = []
    weights = {}
    for word in _starts_of_words(query):
        places = list(islice(_places(lowered, word), _MOST_HITS))
        hits += [(place, word) for place in places]
        weights[word] = min(len(word), 4) / max(len(places), 1) ** 0.5
    hits.sort()
    best, best_worth, first, inside = 0, 0.0, 0, Counter[str]()
    for place, word in hits:
        inside[word] += 1
        while hits[first][0] < place - width // 2:
            inside[hits[first][1]] -= 1
            first += 1
        if (worth := sum(weights[each] for each, count in inside.items() if count)) > best_worth:
            # Centred on the hits, with more after them, where a label has its value.
            best, best_worth = (hits[first][0] + place) // 2 - 2 * width // 5, worth
    return max(0, min(best, len(text) - width))


def passage(text: str, query: Query, width: int) -> tuple[int, int]:
    """At most `width` characters, from the start of a sentence or word to the end of one if it can be."""
    start = best_start(text, query, width)
    end, slack = min(start + width, len(text)), width // 8
    if start:
        opening = (found.end() for each in _BREAKS for found in each.finditer(text, start, start + slack))
        start = next(opening, start)
    if end < len(text):
        closings = ([found.end() for found in each.finditer(text, end - slack, end)] for each in _BREAKS)
        end = next((ends[-1] for ends in closings if ends), end)
    return start, end


def _places(text: str, word: str) -> Iterator[int]:
    """A word of English letters counts where one starts, and a short one only with little after it."""
    at = -1
    for _ in range(_MOST_LOOKS):
        if (at := text.find(word, at + 1)) < 0:
            return
        if not (word.isascii() and word.isalpha()):
            yield at
        elif not _LETTERS.match(text[max(at - 1, 0) : at]):
            ending = _LETTERS.match(text, at + len(word), at + len(word) + 4)
            if len(word) >= _START or not ending or len(ending[0]) < 4:
                yield at


def _starts_of_words(query: Query) -> list[str]:
    """The index matches stems without accents, so this takes the starts of both the words and their terms."""
    written = [pair or word for pair, word in _WORDS.findall(query.given.lower())]
    starts = [word[:_START] if word.isalpha() else word for word in dict.fromkeys(written) if terms(word)]
    stems = [
        word.removesuffix("i")[:_START] for word in query.words.values() if word.isalpha() and len(word) > 2
    ]
    found = list(dict.fromkeys([*starts, *stems]))
    # Codes first; of two that start alike, the shorter finds both.
    found = sorted(found, key=str.isalpha)[: 2 * _MOST_WORDS]
    shortest = [
        word
        for word in found
        if not any(word != other and len(other) > 2 and word.startswith(other) for other in found)
        or not word.isalpha()
    ]
    return shortest[:_MOST_WORDS]
