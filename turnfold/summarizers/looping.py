"""Recognizes a reply that says one thing over and over. A model may do so, and still end with `stop`."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

from turnfold.text.scripts import UNSPACED

_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]{{1,24}}")
_LIST_NUMBER = re.compile(r"(?m)^[ \t]{0,8}\d{1,4}[.)] ")
_READ = 20_000  # characters, from the end of a reply
_LONGEST_PHRASE = 120  # words
_LEAST_TIMES = 3
_LEAST_WORDS = 16  # in all, so that "no, no, no" is no loop


def loops(reply: str, shown: str) -> bool:
    """`shown` is the quoted text that the model was given. A summary may quote a refrain in it."""
    loop = _first_loop(_words(reply[-_READ:]))
    return bool(loop) and " ".join(loop) not in " ".join(_words(shown))


def _words(text: str) -> list[str]:
    return _WORD.findall(_LIST_NUMBER.sub("", text).lower())


def _first_loop(words: list[str]) -> list[str]:
    """The words that show it to be one, or none. A row of equal numbers is data."""
    for period in _possible_periods(words):
        size = max(period * _LEAST_TIMES, _LEAST_WORDS)
        repeats = bytes(map(str.__eq__, words, words[period:]))
        for found in re.finditer(b"\1{%d}" % (size - period), repeats):
            loop = words[found.start() : found.start() + size]
            if any(map(str.isalpha, "".join(loop))):
                return loop
    return []


def _possible_periods(words: list[str]) -> Iterable[int]:
    """Trying each takes milliseconds, and most replies repeat few stretches as long as any loop must."""
    least = _LEAST_WORDS - _LEAST_WORDS // _LEAST_TIMES
    periods = range(1, min(len(words) // _LEAST_TIMES, _LONGEST_PHRASE) + 1)
    places = defaultdict(list)
    for at, stretch in enumerate(zip(*(words[at:] for at in range(least)), strict=False)):
        places[stretch].append(at)
    if max(map(len, places.values()), default=0) > _LEAST_WORDS:
        return periods
    apart = {later - at for each in places.values() if len(each) > 1 for at, later in combinations(each, 2)}
    return sorted(apart.intersection(periods))
