"""What a request to forget withdraws, and which text must then stay out of the context."""

import re
from collections.abc import Iterable, Sequence

from turnfold.memory.statements import LIKELY, Statement
from turnfold.memory.values import CONTACTS
from turnfold.memory.words import WordList, term, terms_in, terms_of
from turnfold.steps.facts import Withdrawal
from turnfold.text.lists import base_forms
from turnfold.text.sentences import split

MOST_WITHDRAWALS = 256

_SHARE = 0.6  # of a withdrawal's terms that a sentence must hold
_MOST_TERMS = 12
_WITH_SUPPORT = 0.1  # the odds that suffice where a model agrees, or the wording is plain
_PLAIN_REQUEST = re.compile(
    r"(?i)(?:please,? )?forget (?:that|my|what|about my|i)\b|olvida que|vergiss,? dass|请?忘[记掉]"
)
_FORGETTING = WordList("forgetting")
_REQUEST_WORDS = WordList("forgetting", "about_memory")
_VAGUE = WordList("about_memory", "days", "changing")
_SORTS = {term(word): sort for word, sort in base_forms("facts", "sorts").items()}
_SORTS |= {term(sort): sort for sort in _SORTS.values()}
_CLAUSES = re.compile(r",? (?:and|but) (?=I\b|my )|; | y (?=soy|tengo|mi )| und (?=ich|mein)|，")


def asks_to_forget(statement: Statement, *, model_agrees: bool = False) -> bool:
    # What it names is often a fact in its own right, which makes the judge less sure.
    is_plain = bool(_PLAIN_REQUEST.match(statement.said))
    is_likely = statement.odds("forget") > (_WITH_SUPPORT if model_agrees or is_plain else LIKELY)
    return is_likely and not statement.framed and _FORGETTING.is_in(statement.said, statement.words)


def asked_in(seq: int, request: Statement) -> Withdrawal:
    """Its terms are empty if the request only points back, as "forget that" does."""
    return Withdrawal(seq, _some(terms_of(_REQUEST_WORDS.others_in(request.said))))


def of_statement(seq: int, text: str, stated_in: int) -> Withdrawal:
    return Withdrawal(seq, _some(terms_of(_VAGUE.others_in(text))), stated_in)


def _some(terms: frozenset[str]) -> tuple[str, ...]:
    return tuple(sorted(terms, key=lambda each: (-len(each), each))[:_MOST_TERMS])


def holds(withdrawal: Withdrawal, terms: frozenset[str], share: float = _SHARE) -> bool:
    shared = len(terms.intersection(withdrawal.terms))
    return shared > 0 and shared >= share * len(withdrawal.terms)


def names(request: Withdrawal, statement: Statement) -> bool:
    """Whether a request such as "forget my address" is about this statement."""
    if holds(request, statement.terms, _SHARE if statement.is_protected else 0.5):
        return True
    sorts = {_SORTS[each] for each in request.terms if each in _SORTS}
    if 2 * sum(each in _SORTS for each in request.terms) < len(request.terms) or len(request.terms) > 2:
        return False
    if statement.verdict.kind in sorts:
        return len(request.terms) == 1 or "name" not in sorts
    return any(CONTACTS[sort].search(statement.said) for sort in sorts & CONTACTS.keys())


def clauses(text: str) -> list[str]:
    return _CLAUSES.split(text)


def is_withdrawn(seq: int, terms: frozenset[str], withdrawals: Iterable[Withdrawal]) -> bool:
    """`seq` is the sentence's turn, or 0 for a model's summary. What is said again later counts again."""
    for withdrawal in withdrawals:
        # Around the statement and the request, replies echo it in other words.
        is_close = seq in (0, withdrawal.seq, withdrawal.seq + 1) or (
            withdrawal.stated_in and seq - withdrawal.stated_in in (0, 1)
        )
        if seq <= withdrawal.seq + 1 and holds(withdrawal, terms, 0 if is_close else _SHARE):
            return True
    return False


def holds_withdrawn(seq: int, text: str, withdrawals: Sequence[Withdrawal]) -> bool:
    return without_withdrawn(seq, text, withdrawals) != text


def without_withdrawn(seq: int, text: str, withdrawals: Sequence[Withdrawal]) -> str:
    if not withdrawals or not is_withdrawn(seq, terms_in(text), withdrawals):
        return text
    lines = [[line[start:end] for start, end in split(line, 0, len(line))] for line in text.split("\n")]
    kept = [[each for each in line if not is_withdrawn(seq, terms_in(each), withdrawals)] for line in lines]
    if kept == lines:
        return text
    return "\n".join(" ".join(line) for line in kept if line)
