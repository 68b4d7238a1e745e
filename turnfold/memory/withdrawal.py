"""What a request to forget withdraws, and which text must then stay out of the context."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from turnfold.memory.digests import is_by_digests, repeats, shared_terms
from turnfold.memory.people import people_among, people_in
from turnfold.memory.requests import VERBS_AND_FILLING, asks_for_everything
from turnfold.memory.statements import Statement
from turnfold.memory.values import CONTACTS
from turnfold.memory.words import WordList, plain_words, term, terms_in, terms_of
from turnfold.steps.facts import Withdrawal
from turnfold.text.lists import base_forms
from turnfold.text.sentences import split

MOST_WITHDRAWALS = 256
EVERYTHING = ("*",)  # in place of terms
ALL_WITHDRAWN = "Nothing to report."  # in place of a summary

_SHARE, _LOOSE_SHARE = 0.6, 0.5  # of a withdrawal's terms that a sentence must hold
_MOST_TERMS = 12
_VAGUE = WordList("memory", "everything", "about_memory", "days", "changing")
_OWN = WordList("first_person", "owners", "selves")
_SORTS = {term(word): sort for word, sort in base_forms("facts", "sorts").items()}
_SORTS |= {term(sort): sort for sort in _SORTS.values()}
CLAUSE_START = re.compile(r"(?<!,)(?=,? (?:and|but|y|pero|und|aber) |[,;] |，)")
_LIST_GOES_ON = re.compile(r",? (?:and|y|und)(?: \S+){1,3}")  # so it needs the words before the gap
_LINK = re.compile(r"(?:[,;]? (?:and|but|y|pero|und|aber) |[,;] |，)?")


def asked_in(seq: int, request: Statement) -> Withdrawal:
    """Its terms are empty if the request only points back, as "forget that" does."""
    terms = _some(terms_of(VERBS_AND_FILLING.others_in(request.said)))
    return Withdrawal(seq, terms or (EVERYTHING if asks_for_everything(request) else ()))


def of_statement(seq: int, stated_in: int, statement: Statement, about: Sequence[str] = ()) -> Withdrawal:
    """Only its clauses that are `about` these terms, if it has any."""
    clauses = CLAUSE_START.split(statement.text)
    text = "".join(clauses[at] for at in _withdrawn_among(clauses, about)) or statement.text
    return Withdrawal(seq, _some(topic_of(text)), stated_in, not statement.is_protected)


def topic_of(text: str) -> frozenset[str]:
    return terms_of(_VAGUE.others_in(text))


def _some(terms: frozenset[str]) -> tuple[str, ...]:
    return tuple(sorted(terms, key=lambda each: (-len(each), each))[:_MOST_TERMS])


def holds(withdrawal: Withdrawal, text: str, terms: frozenset[str], share: float = _SHARE) -> bool:
    if withdrawal.terms == EVERYTHING:
        return True
    if is_by_digests(withdrawal):
        return repeats(withdrawal, None, text, terms) if share else bool(shared_terms(withdrawal, terms))
    shared = len(terms.intersection(withdrawal.terms))
    if not shared or shared < share * len(withdrawal.terms):
        return False
    return not share or not people_among(frozenset(withdrawal.terms)).isdisjoint(people_in(text, terms))


def names(request: Withdrawal, statement: Statement) -> bool:
    """Whether a request such as "forget my address" is about this statement."""
    if holds(request, statement.text, statement.terms, _SHARE if statement.is_protected else _LOOSE_SHARE):
        return True
    sorts = {_SORTS[each] for each in request.terms if each in _SORTS}
    if 2 * sum(each in _SORTS for each in request.terms) < len(request.terms) or len(request.terms) > 2:
        return False
    if people_among(frozenset(request.terms)).isdisjoint(people_in(statement.text, statement.terms)):
        return False
    if statement.verdict.kind in sorts:
        return len(request.terms) == 1 or "name" not in sorts
    return any(CONTACTS[sort].search(statement.said) for sort in sorts & CONTACTS.keys())


def _withdrawn_among(clauses: Sequence[str], terms: Sequence[str]) -> list[int]:
    """Of "allergic to nuts and kiwi", the terms "allergic" and "kiwi" are about the second clause alone."""
    counts = [(len(own.intersection(terms)), len(own)) for own in map(terms_in, clauses)]
    last = max((at for at, (shared, _) in enumerate(counts) if shared), default=None)
    return [
        at
        for at, (shared, size) in enumerate(counts)
        if at == last or (shared and (2 * shared > size or shared >= _SHARE * len(terms)))
    ]


def remainder(text: str, withdrawal: Withdrawal) -> str:
    """What a sentence says besides: "I'm Ada and I am diabetic" leaves "I'm Ada"."""
    clauses = CLAUSE_START.split(text)
    gone = _withdrawn_among(clauses, withdrawal.terms)
    kept = [clause for at, clause in enumerate(clauses) if at not in gone]
    if not gone or not kept:
        return ""
    if gone[0]:
        return "".join(kept)
    first = _LINK.sub("", kept[0], count=1)
    if _OWN.opens(first, plain_words(first)) or " " not in clauses[0]:
        return "".join([first, *kept[1:]])
    # The other clauses lean on this one's subject, and perhaps on its negation.
    words = clauses[0].split(" ")
    last = max(at for at, word in enumerate(words) if not at or terms_in(word) & set(withdrawal.terms))
    return "".join([" ".join([*(word for word in words[:last] if word != "…"), "…"]), *kept])


def is_withdrawn(seq: int, text: str, terms: frozenset[str], withdrawals: Iterable[Withdrawal]) -> bool:
    """`seq` is the sentence's turn, or 0 for a model's summary. What is said again later counts again."""
    for withdrawal in withdrawals:
        if is_by_digests(withdrawal):
            if _is_before(seq, withdrawal) and repeats(withdrawal, seq, text, terms):
                return True
            continue
        # Around the statement and the request, replies echo it in other words.
        is_close = seq - withdrawal.seq in (0, 1) or (
            withdrawal.stated_in and seq - withdrawal.stated_in in (0, 1)
        )
        share = _LOOSE_SHARE if not seq else 0 if is_close else _SHARE
        if seq <= withdrawal.seq + 1 and holds(withdrawal, text, terms, share):
            return True
    return False


def _is_before(seq: int, forgotten: Withdrawal) -> bool:
    """The reply to the statement may have been on its way."""
    return seq <= max(forgotten.seq, forgotten.stated_in and forgotten.stated_in + 1)


def holds_withdrawn(seq: int, text: str, withdrawals: Sequence[Withdrawal]) -> bool:
    return without_withdrawn(seq, text, withdrawals) != text


def without_withdrawn(seq: int, text: str, withdrawals: Sequence[Withdrawal]) -> str:
    if not withdrawals:
        return text
    terms = terms_in(text)
    if not (withdrawals := [each for each in withdrawals if holds(each, text, terms, 0)]):
        return text
    text = without_forgotten(seq, text, [w for w in withdrawals if is_by_digests(w) and _is_before(seq, w)])
    withdrawals = [each for each in withdrawals if not is_by_digests(each)]
    lines = [[line[start:end] for start, end in split(line, 0, len(line))] for line in text.split("\n")]
    kept = [
        [each for each in line if not is_withdrawn(seq, each, terms_in(each), withdrawals)] for line in lines
    ]
    if kept == lines:
        return text
    return "\n".join(" ".join(line) for line in kept if line)


def without_forgotten(seq: int | None, text: str, forgotten: Sequence[Withdrawal]) -> str:
    """Without the clauses that repeat a fact that `forget` has withdrawn. The rest stays as it was."""
    terms = terms_in(text) if forgotten else frozenset()
    for withdrawal in forgotten:
        if shared_terms(withdrawal, terms):
            lines = [(line, _line_without(seq, line, withdrawal)) for line in text.split("\n")]
            text = "\n".join(left for line, left in lines if left or not line)
    return text


def _line_without(seq: int | None, line: str, withdrawal: Withdrawal) -> str:
    parts, done = [], 0
    for start, end in split(line, 0, len(line)):
        sentence = line[start:end]
        if repeats(withdrawal, seq, sentence, terms_in(sentence)):
            left = _other_clauses(seq, sentence, withdrawal)
            parts += [line[done:start] if left else line[done:start].rstrip(), left]
            done = end
    return "".join([*parts, line[done:]]).strip() if parts else line


def _other_clauses(seq: int | None, sentence: str, withdrawal: Withdrawal) -> str:
    shared = shared_terms(withdrawal, terms_in(sentence))
    left = remainder(sentence, Withdrawal(0, tuple(shared)))
    head, gap, rest = left.partition(" …")
    if gap and (not _LIST_GOES_ON.fullmatch(rest) or repeats(withdrawal, seq, left, terms_in(left))):
        subject = takewhile(lambda word: shared.isdisjoint(terms_in(word)), head.split(" "))
        left = f"{' '.join(subject)}{gap}{rest}".strip()
    if not left or repeats(withdrawal, seq, left, terms_in(left)):
        return ""
    return left + sentence[-1] if sentence[-1] in ".!?。" and left[-1] != sentence[-1] else left
