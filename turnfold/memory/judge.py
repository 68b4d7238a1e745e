"""The local judge: a linear model of what kind a sentence is, and what it is worth. `training/` fits it."""

import gzip
import math
import struct
import threading
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from operator import mul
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

_USUAL_WORTHS = (4, 4, 4, 4, 2.6, 2.3, 2.3, 1, 0, 0, 0)  # of each kind
_BLEND = 0.6
_SUREST = 50  # score

# In memory a feature's weights are one integer, with 32 bits for each and a 1 to count the features by.
# So a single addition sums them all.
Weights = dict[str, int]
_LANES = struct.Struct(f"<{OUTPUTS + 1}I")
_LOADING = threading.Lock()


class Verdict(NamedTuple):
    kind: str  # the likeliest
    odds: dict[str, float]  # the probability of each kind and flag
    worth: float  # from 0 to 4


def damping(features: int) -> float:
    """Keeps a long sentence from being sure of itself only for its length."""
    return float(max(features, 1) ** -0.5)


def verdict(features: set[str], weights: Weights | None = None) -> Verdict:
    weights = weights or shipped_weights()
    *sums, known = _unpack(sum(filter(None, map(weights.get, features))))
    scale = damping(len(features)) * STEP
    zero = ZERO * (known * scale + STEP)
    scores = [
        each * scale + bias * STEP - zero for each, bias in zip(sums, _unpack(weights[BIAS]), strict=False)
    ]
    raised = [math.exp(score if score < _SUREST else _SUREST) + 1e-30 for score in scores]
    kinds, worths, flags = raised[: len(KINDS)], raised[len(KINDS) : -len(FLAGS)], raised[-len(FLAGS) :]
    total = sum(kinds)
    shares = [value / total for value in kinds] + [value / (1 + value) for value in flags]
    odds = dict(zip(KINDS + FLAGS, shares, strict=True))
    worth = sum(map(mul, worths, WORTHS)) / sum(worths)
    # The two heads err differently, so a blend is steadier than either.
    worth += _BLEND * (sum(map(mul, kinds, _USUAL_WORTHS)) / total - worth)
    return Verdict(KINDS[kinds.index(max(kinds))], odds, worth)


def knows_any(words: Iterable[str]) -> bool:
    """False of a sentence in a language that the judge was not fitted on."""
    weights = shipped_weights()
    return any(
        word[0] in weights if UNSPACED_RUN.match(word) else word in weights
        for word in words
        if word.isalpha()
    )


def _unpack(row: int) -> tuple[int, ...]:
    return _LANES.unpack(row.to_bytes(_LANES.size, "little"))


def parse_weights(lines: Iterable[str]) -> Weights:
    rows = (line.partition("\t") for line in lines)
    return {
        feature: int.from_bytes(_LANES.pack(*bytes.fromhex(row), 1), "little") for feature, _, row in rows
    }


def shipped_weights() -> Weights:
    if not _read_weights.cache_info().currsize:
        # Or every thread would read them. The wait is limited, as a fork may have copied the lock held.
        locked = _LOADING.acquire(timeout=5)
        try:
            _read_weights()
        finally:
            if locked:
                _LOADING.release()
    return _read_weights()


@cache
def _read_weights() -> Weights:
    with (
        (files("turnfold.memory") / WEIGHTS_FILE).open("rb") as packed,
        gzip.open(packed, "rt", encoding="utf-8") as lines,
    ):
        return parse_weights(lines)
