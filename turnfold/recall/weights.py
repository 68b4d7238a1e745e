"""What each signal adds to a turn's score at full strength, as a logarithm of odds."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

from turnfold.recall.columns import byte
from turnfold.recall.outline import TOKENS, Trait

# Fitted by benchmarks/recall_weights.py: by words alone, and with an encoder.
WEIGHTS = {
    "match": (1.5, 0.8),  # BM25, relative to the best turn's
    "strength": (1.5, 1.2),  # BM25 itself, so that a rare word outweighs every prior
    "reply": (1.4, 1.1),  # the turn before matches, and asks a question
    "follow_up": (0.5, 0.2),  # the turn two before matches, most often the same speaker's
    "lead_in": (0.3, -0.5),  # the turn after matches
    "coverage": (1.2, 1.4),  # how much of the query this turn and its neighbours hold together
    "passage": (1.3, 0.9),  # the best match within a few turns
    "day": (0.4, 0.2),  # the best match that day
    "day_coverage": (1.5, 1.1),  # how much of the query that day holds
    "meaning": (0.0, 2.9),  # its vector is like the query's
    "meaning_next": (0.0, 0.3),  # the next turn's is
    "meaning_day": (0.0, 1.2),  # the most alike of that day
    "opening": (0.6, 0.7),  # the turn is among the day's first, where people tell their news
    "statement": (1.8, 2.1),  # the user briefly tells an assistant about themselves, and asks nothing
    "speaker": (2.4, 2.7),  # the query names who spoke
    "date": (3.7, 3.5),  # the query names the date
    "when": (1.6, 1.7),  # the query asks when, and the turn tells a time
    "size": (0.1, -0.2),
    "long": (-0.6, -0.2),
    "machine": (-2.2, -2.5),
    "asks": (-0.4, -0.4),
    "self": (0.4, 0.5),
    "other": (-0.3, -0.3),
    "timed": (0.2, 0.2),
    "specific": (0.5, 0.3),
    "rule": (0.3, 0.2),
    "reports": (0.3, 0.2),
}

# A prior depends on one byte of the outline. Each is its name, and its value for each of the 256 bytes.
Prior = tuple[str, list[float]]


@lru_cache(maxsize=2)
def weights_for(*, by_meaning: bool) -> Mapping[str, float]:
    return {name: pair[by_meaning] for name, pair in WEIGHTS.items()}


def size_priors() -> Iterator[Prior]:
    yield "size", [math.log(tokens) / 4 for tokens in TOKENS]
    yield "long", [max(0, math.log(tokens / 64)) for tokens in TOKENS]


def trait_priors(asks_when: bool, asks_assistant: bool) -> Iterator[Prior]:
    named = [(str(trait.name).lower(), trait) for trait in Trait]
    for name, trait in [*named, ("when", Trait.TIMED)] if asks_when else named:
        if not (trait is Trait.MACHINE and asks_assistant):
            yield name, [float(traits & trait.value > 0) for traits in range(256)]


def prior_tables(
    weights: Mapping[str, float], asks_when: bool, asks_assistant: bool
) -> list[tuple[bytes, float]]:
    """For sizes and for traits: a table that turns them into their priors' sum, and that table's weight."""
    return _tables(tuple(weights.items()), asks_when, asks_assistant)


@lru_cache(maxsize=16)
def _tables(
    pairs: tuple[tuple[str, float], ...], asks_when: bool, asks_assistant: bool
) -> list[tuple[bytes, float]]:
    weights, tables = dict(pairs), []
    for priors in (list(size_priors()), list(trait_priors(asks_when, asks_assistant))):
        sums = [sum(weights[name] * values[at] for name, values in priors) for at in range(256)]
        low, spread = min(sums), (max(sums) - min(sums)) or 1.0
        tables.append((b"".join(byte((value - low) / spread) for value in sums), spread))
    return tables
