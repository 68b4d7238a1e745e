"""The stretch of a long text that a query is about."""

import re
from collections import Counter

from turnfold.recall.query import Query
from turnfold.recall.terms import terms
from turnfold.text.scripts import UNSPACED

_WORDS = re.compile(rf"(?=([{UNSPACED}]{{2}}))|([{UNSPACED}]|[^\W{UNSPACED}]{{2,}})")
_MOST_WORDS, _MOST_HITS = 32, 200  # hits of one word
_BREAKS = (re.compile(r"\n|[.!?] |[。！？]"), re.compile(r"[\s,，]"))


def best_start(text: str, query: Query, width: int) -> int:
    """A little before the stretch that holds the most of the query's words, rare ones counting more."""
    lowered = text.lower()
    if len(lowered) != len(text):  # only İ does this
        lowered = text.replace("İ", "i").lower()
    hits: list[tuple[int, str]] = []
    weights = {}
    for word in _starts_of_words(query):
        places, at = list[int](), -1
        while len(places) < _MOST_HITS and (at := lowered.find(word, at + 1)) >= 0:
            places.append(at)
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


def _starts_of_words(query: Query) -> list[str]:
    """The index matches stems without accents, so this takes the starts of both the words and their terms."""
    written = [pair or word for pair, word in _WORDS.findall(query.given.lower())]
    starts = [word[:6] if word.isalpha() else word for word in dict.fromkeys(written) if terms(word)]
    stems = [word.removesuffix("i")[:6] for word in query.words.values() if word.isalpha() and len(word) > 2]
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
