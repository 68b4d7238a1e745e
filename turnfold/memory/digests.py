"""Knows a forgotten fact again by 24-bit digests of its terms, so that none of its text has to be kept.

Each digest begins with a sign for the part that its term plays.
"""

import hashlib
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from turnfold.memory.people import SPEAKER, people_among, people_in
from turnfold.memory.words import terms_in
from turnfold.steps.facts import Withdrawal

_SHARED = "="  # a fact that stays has this term too
_TELLING = "!"  # no other fact has it
_VALUE = "$"  # telling, and enough by itself: a code, a long number or the user's name
_PERSON = "@"  # whom the fact is about, if not the speaker
_SIGNS = _SHARED + _TELLING + _VALUE + _PERSON

_MOST_TERMS = 16
_SHARE, _PROSE_SHARE = 0.6, 0.33  # of the terms that a sentence must hold
_YEAR = re.compile(r"(?:19|20)\d\d")
_SUBJECT_WORDS = 3


class _Parts(NamedTuple):
    terms: frozenset[str]
    telling: frozenset[str]
    values: frozenset[str]
    people: frozenset[str]


def digests_of(
    terms: frozenset[str], of_other_facts: Collection[str], names: Collection[str]
) -> tuple[str, ...]:
    def sign(term: str) -> str:
        return _SHARED if term in of_other_facts else _VALUE if _is_value(term) or term in names else _TELLING

    chosen = sorted(terms, key=lambda term: (sign(term) == _SHARED, not _is_value(term), -len(term), term))
    people = sorted(people_among(terms) - SPEAKER)
    return (
        *(sign(term) + _digest(term) for term in chosen[:_MOST_TERMS]),
        *(_PERSON + _digest(term) for term in people[:_MOST_TERMS]),
    )


def is_by_digests(withdrawal: Withdrawal) -> bool:
    return bool(withdrawal.terms) and withdrawal.terms[0][0] in _SIGNS


def shared_terms(withdrawal: Withdrawal, terms: frozenset[str]) -> frozenset[str]:
    """Those of `terms` that the forgotten fact has too."""
    own = _parts(tuple(withdrawal.terms)).terms
    if own.isdisjoint(_digests(terms)):
        return frozenset()
    return frozenset(term for term in terms if _digest(term) in own)


def repeats(withdrawal: Withdrawal, seq: int | None, text: str, terms: frozenset[str]) -> bool:
    """Whether a sentence says what was forgotten. `seq` is its turn, 0 in a model's summary, or unknown."""
    own, found = _parts(tuple(withdrawal.terms)), _digests(terms)
    shared = found & own.terms
    if not shared:
        return False
    if shared & own.values:
        return True
    # Or forgetting "Ship it to Oslo" would take "Ship it to Bergen" with it.
    if own.telling and not shared & own.telling:
        return False
    if seq and withdrawal.stated_in and seq == withdrawal.stated_in + 1:
        return True  # the reply echoes it in other words
    if not own.telling and shared != own.terms:
        return False
    if seq and seq == withdrawal.stated_in and shared == found:
        return True  # a part of the fact, such as a bare answer
    if len(shared) < (_PROSE_SHARE if seq == 0 else _SHARE) * len(own.terms):
        return False
    about = people_in(text, terms)
    if seq == 0:  # a summary says "she" where the speaker said "I"
        about |= people_among(terms_in(" ".join(text.split()[:_SUBJECT_WORDS])))
    return not own.people.isdisjoint(map(_digest, about))


def _is_value(term: str) -> bool:
    return len(term) >= 4 and sum(map(str.isdigit, term)) >= 2 and not _YEAR.fullmatch(term)


@lru_cache(maxsize=4096)
def _parts(digests: Sequence[str]) -> _Parts:
    def signed(signs: str) -> frozenset[str]:
        return frozenset(each[1:] for each in digests if each[0] in signs)

    people = signed(_PERSON) or frozenset(map(_digest, SPEAKER))
    return _Parts(signed(_SHARED + _TELLING + _VALUE), signed(_TELLING + _VALUE), signed(_VALUE), people)


@lru_cache(maxsize=8)  # one text is tried against many withdrawals in a row
def _digests(terms: frozenset[str]) -> frozenset[str]:
    return frozenset(map(_digest, terms))


@lru_cache(maxsize=16384)
def _digest(term: str) -> str:
    return hashlib.blake2s(term.encode("utf-8", "replace"), digest_size=3).hexdigest()
