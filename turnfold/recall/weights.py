"""What each signal adds to a turn's score at full strength, as a logarithm of odds."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

from turnfold.recall.columns import byte
from turnfold.recall.outline import TOKENS, Trait

# Fitted by benchmarks/recall_weights.py.
WEIGHTS = {
    "match": 1.4,  # BM25, relative to the best turn's
    "strength": 1.4,  # BM25 itself, so that a rare word outweighs every prior
    "reply": 1.4,  # the turn before matches, and asks a question
    "follow_up": 0.7,  # the turn two before matches, most often the same speaker's
    "lead_in": 0.4,  # the turn after matches
    "coverage": 1.4,  # how much of the query this turn and its neighbours hold together
    "passage": 1.2,  # the best match within a few turns
    "day": 1.6,  # the best match that day
    "opening": 0.5,  # the turn is among the day's first, where people tell their news
    "topic": 0.4,  # shares a topic with the query
    "stand_in": 1.8,  # names a member of the kind that the query asks for, in place of its words
    "speaker": 2.4,  # the query names who spoke
    "date": 3.8,  # the query names the date
    "when": 1.7,  # the query asks when, and the turn tells a time
    "size": 0.4,
    "long": -0.9,
    "machine": -1.8,
    "asks": -0.5,
    "self": 0.2,
    "other": -0.2,
    "timed": 0.1,
    "specific": 0.7,
    "rule": 0.6,
    "reports": 0.3,
}

# A prior depends on one byte of the outline. Each is its name, and its value for each of the 256 bytes.
Prior = tuple[str, list[float]]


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


@lru_cache(maxsize=8)
def _tables(
    pairs: tuple[tuple[str, float], ...], asks_when: bool, asks_assistant: bool
) -> list[tuple[bytes, float]]:
    # Odds are divided by tokens, since the room is filled by worth for each token.
    weights = {"cost": -1.0, **dict(pairs)}
    sizes = [*size_priors(), ("cost", [math.log(tokens) for tokens in TOKENS])]
    tables = []
    for priors in (sizes, list(trait_priors(asks_when, asks_assistant))):
        sums = [sum(weights[name] * values[at] for name, values in priors) for at in range(256)]
        low, spread = min(sums), (max(sums) - min(sums)) or 1.0
        tables.append((b"".join(byte((value - low) / spread) for value in sums), spread))
    return tables
