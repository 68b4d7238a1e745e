"""Synthetic chat for the recall benchmark: words drawn by Zipf's law, so that some are in most turns."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate, product

from turnfold.messages.turn import Turn

_COMMON = "the i and to a you it of that is for in my so with was have this on be".split()  # noqa: SIM905
_SYLLABLES = [first + vowel for first in "bdfgklmnprstvz" for vowel in "aiou"]
_RARE = ["".join(parts) for size in (2, 3) for parts in product(_SYLLABLES, repeat=size)]
WORDS = [*_COMMON, *_RARE[:30_000]]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
_START = datetime(2015, 1, 1, tzinfo=UTC)


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, cum_weights=_WEIGHTS, k=words))


def turns(count: int, seed: int | str) -> Iterator[Turn]:
    """About 40 tokens each, 30 a day."""
    rng = random.Random(seed)
    for seq in range(1, count + 1):
        text = sentence(rng, rng.randint(6, 36)) + rng.choice("..?")
        message = {"role": "user" if seq % 2 else "assistant", "content": text}
        yield Turn(seq, message, _START + timedelta(seq // 30), len(text) // 3)
