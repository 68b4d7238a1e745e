"""Checks what a model says of a statement against what the turns really say."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turnfold.memory.sources import Source
from turnfold.memory.words import terms_in
from turnfold.steps.facts import Claim
from turnfold.text.sentences import LONGEST

MOST_CLAIMS = 32
_MATCH = 0.6  # the share of a claim's terms that its sentence must hold
_CAPITAL = re.compile(r"(?<=\w )[A-ZÀ-Þ]\w+")
_LABEL = re.compile(r"#?\d{1,9} [^:]{1,80}: ")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_NUMBER = re.compile(r"\d+")
# A model reports speech with these, though the speaker never used them.
_REPORTING = terms_in("user's states stated mentions mentioned wants asked asks named called")


class Said(NamedTuple):
    source: Source
    text: str
    terms: frozenset[str]


def match_claim(claim: Claim, said: Sequence[Said]) -> list[int]:
    """The sentence that says what a claim does, or two in a row. Empty when there is none."""
    text = claim.text[: LONGEST * 2]
    if label := _LABEL.match(text):
        text = text[label.end() :]
    speakers = terms_in(" ".join({each.source.speaker for each in said}))
    terms = frozenset(term for term in terms_in(text) - _REPORTING - speakers if not term.isdigit())
    names = terms_in(" ".join(_CAPITAL.findall(text))) & terms
    numbers = _numbers(text)
    if not terms:
        return []
    best: tuple[float, bool, bool, int] | None = None
    chosen: list[int] = []
    for index, (source, _, own) in enumerate(said):
        if terms.isdisjoint(own):
            continue
        runs = [([index], own)]
        if index + 1 < len(said) and said[index + 1].source is source:
            runs.append(([index, index + 1], own | said[index + 1].terms))
        for run, held in runs:
            share = len(terms & held) / len(terms)
            if share < _MATCH or not names <= held:
                continue
            if numbers and not numbers <= _numbers(" ".join(said[at].text for at in run)):
                continue
            # The assistant often repeats what the user said, and the model's turn numbers are unreliable.
            user = source.role == "user"
            score = (share + 0.25 * user - 0.15 * (len(run) - 1), user, source.seq == claim.seq, -index)
            if best is None or score > best:
                best, chosen = score, run
    return chosen


def _numbers(text: str) -> set[str]:
    return set(_NUMBER.findall(_THOUSANDS.sub("", text)))
