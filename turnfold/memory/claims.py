"""Checks what a model proposed as a fact against what the turns really say."""

import re
from collections.abc import Sequence
from dataclasses import replace

from turnfold.memory.rules import DECISION, DETAIL, PERSONAL, Statement
from turnfold.memory.sentences import Source
from turnfold.memory.words import plain_words, terms_of
from turnfold.steps.facts import KINDS, Claim
from turnfold.text.lists import word_set
from turnfold.text.sentences import LONGEST

MOST_CLAIMS = 32
_MATCH = 0.6  # the share of a claim's terms that its sentence must hold
_CAPITAL = re.compile(r"(?<=\w )[A-ZÀ-Þ]\w+")
_LABEL = re.compile(r"#?\d{1,9} [^:]{1,80}: ")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_NUMBER = re.compile(r"\d+")
_REPORTING = terms_of(word_set("facts", "reporting"))


def match_claim(claim: Claim, said: Sequence[tuple[Source, Statement]]) -> list[int]:
    """The sentence that says what a claim does, or two in a row. Empty when there is none."""
    text = claim.text[: LONGEST * 2]
    if label := _LABEL.match(text):
        text = text[label.end() :]
    speakers = terms_of(plain_words(" ".join({source.speaker for source, _ in said})))
    terms = terms_of(plain_words(text)) - _REPORTING - speakers
    terms = frozenset(term for term in terms if not term.isdigit())
    names = terms_of(plain_words(" ".join(_CAPITAL.findall(text)))) & terms
    numbers = _numbers(text)
    if not terms:
        return []
    best: tuple[float, bool, bool, int] | None = None
    chosen: list[int] = []
    for index, (source, statement) in enumerate(said):
        if terms.isdisjoint(statement.terms):
            continue
        runs = [([index], statement.terms)]
        if index + 1 < len(said) and said[index + 1][0] is source:
            runs.append(([index, index + 1], statement.terms | said[index + 1][1].terms))
        for run, held in runs:
            share = len(terms & held) / len(terms)
            if share < _MATCH or not names <= held:
                continue
            if numbers and not numbers <= _numbers(" ".join(said[at][1].text for at in run)):
                continue
            # The assistant often repeats what the user said, and the model's turn numbers are unreliable.
            user = source.role == "user"
            score = (share + 0.25 * user - 0.15 * (len(run) - 1), user, source.seq == claim.seq, -index)
            if best is None or score > best:
                best, chosen = score, run
    return chosen


def _numbers(text: str) -> set[str]:
    return set(_NUMBER.findall(_THOUSANDS.sub("", text)))


def assistant_weight(statement: Statement) -> int:
    """Exact values aside, what the assistant says ranks below all that the user does."""
    return DETAIL if statement.kind == "value" and statement.weight else 1


def endorse(statement: Statement, claim: Claim, role: str) -> Statement:
    """A model's choice makes a sentence a fact, but never one that outweighs a name or a constraint."""
    kind = statement.kind if statement.weight or claim.kind not in KINDS else claim.kind
    idle = statement.chatter or statement.text[-1] in "?？" or len(statement.terms) < 2
    if role != "user":
        weight = 0 if idle and statement.kind != "value" else assistant_weight(statement)
    elif statement.weight >= DECISION:
        weight = statement.weight
    elif idle:
        weight = statement.weight or (2 if statement.chatter < 2 and len(statement.terms) > 3 else 0)
    else:
        floor = PERSONAL if claim.kind in ("name", "constraint") else DETAIL
        weight = max(statement.weight + 1, floor)
    return replace(statement, kind=kind, weight=weight)
