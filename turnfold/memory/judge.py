"""The local judge: a linear model of what kind a sentence is, and what it is worth. `training/` fits it."""

import gzip
import math
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from turnfold.memory.words import UNSPACED_RUN

# The model's outputs, in this order. training/LABELS.md defines them.
KINDS = (
    "name",
    "health",
    "rule",
    "taste",
    "value",
    "plan",
    "personal",
    "event",
    "request",
    "foreign",
    "chat",
)
WORTHS = (0, 1, 2, 3, 4)
FLAGS = ("change", "forget", "frame")
OUTPUTS = len(KINDS) + len(WORTHS) + len(FLAGS)

# A line of the file is a feature, a tab, and a byte for each output: its weight is (byte - ZERO) * STEP.
WEIGHTS_FILE = "weights.tsv.gz"
ZERO, STEP = 128, 1 / 6
BIAS = "<bias>"

_USUAL_WORTHS = (4, 4, 4, 3, 2.6, 2.3, 2.3, 1, 0, 0, 0)  # of each kind
_BLEND = 0.35

Weights = dict[str, bytes]


class Verdict(NamedTuple):
    kind: str  # the likeliest
    odds: dict[str, float]  # the probability of each kind and flag
    worth: float  # from 0 to 4


def damping(features: int) -> float:
    """Keeps a long sentence from being sure of itself only for its length."""
    return float(max(features, 1) ** -0.5)


def verdict(features: set[str], weights: Weights | None = None) -> Verdict:
    weights = weights or _shipped()
    rows = b"".join(filter(None, map(weights.get, features)))
    zero, scale = ZERO * (len(rows) // OUTPUTS), damping(len(features))
    raised = [
        math.exp(max(-50, min(50, ((sum(rows[at::OUTPUTS]) - zero) * scale + bias - ZERO) * STEP)))
        for at, bias in enumerate(weights[BIAS])
    ]
    kinds, worths, flags = raised[: len(KINDS)], raised[len(KINDS) : -len(FLAGS)], raised[-len(FLAGS) :]
    total = sum(kinds)
    odds = {kind: value / total for kind, value in zip(KINDS, kinds, strict=True)}
    odds.update(zip(FLAGS, [value / (1 + value) for value in flags], strict=True))
    worth = sum(map(float.__mul__, worths, WORTHS)) / sum(worths)
    # The two heads err differently, so a blend is steadier than either.
    worth += _BLEND * (sum(map(float.__mul__, kinds, _USUAL_WORTHS)) / total - worth)
    return Verdict(KINDS[kinds.index(max(kinds))], odds, worth)


def knows_any(words: Iterable[str]) -> bool:
    """False of a sentence in a language that the judge was not fitted on."""
    weights = _shipped()
    return any(
        word[0] in weights if UNSPACED_RUN.match(word) else word in weights
        for word in words
        if word.isalpha()
    )


def parse_weights(lines: Iterable[str]) -> Weights:
    return {feature: bytes.fromhex(row) for feature, _, row in (line.partition("\t") for line in lines)}


@cache
def _shipped() -> Weights:
    packed = (files("turnfold.memory") / WEIGHTS_FILE).read_bytes()
    return parse_weights(gzip.decompress(packed).decode().split("\n"))
