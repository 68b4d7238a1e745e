"""Decides whether a statement replaces an earlier one, or only may change it.

A wrong replacement hides a true fact, so it needs the same subject. When unsure, both are shown, in order.
"""

import re
from itertools import pairwise, takewhile

from turnfold.memory.lazy import lazy
from turnfold.memory.people import people_among
from turnfold.memory.statements import LIKELY, MINOR, POSSIBLE, Statement
from turnfold.memory.values import particulars
from turnfold.memory.words import UNSPACED_RUN, WordList, term, terms_in, terms_of

_CHANGING, _SLOTS, _ADDITIONS = WordList("changing"), WordList("slots"), WordList("additions")
_NEGATIONS, _CONJUNCTIONS = WordList("negations"), WordList("conjunctions")
_FIRST_PERSON, _THIRD_PERSON = WordList("first_person"), WordList("third_person")
_OWNERS, _DENYING = WordList("owners"), WordList("denying")
_CORRECTING, _ONLY, _PAST = WordList("correcting"), WordList("only"), WordList("past")
_POLITE, _MOVING = WordList("polite"), WordList("moving")
_MOVED = re.compile(r"(?i)\b(?:i|we)(?:'ve)? (?:have |just |recently ){0,2}moved\b")
_MOST_UNSAID = 2  # terms of the old subject that a correction may leave out, as "it" does
_BRIEF = 5  # terms
_OF_A_TASK = ("plan", "value", "request")
_ALIKE = {"noun": "name", "amount": "number"}

NEAR = 16  # turns within which a further place, time or number may belong to the same task
JUST_BEFORE = 4  # turns to which a correction may refer without naming its subject


class Subject:
    """What a statement is about, apart from the values that it gives."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.kind, self.has = statement.verdict.kind, statement.has
        self.corrects = statement.odds("change") > LIKELY or (self.kind != "chat" and self.has(_CORRECTING))
        self.doubts = self.corrects or statement.odds("change") > POSSIBLE

    @lazy
    def values(self) -> dict[str, set[str]]:
        # An allergen is no value that another could take the place of.
        return {} if self.kind == "health" else self.statement.particulars.values

    @lazy
    def rest(self) -> list[str]:
        rest = self.statement.said if self.kind == "health" else self.statement.particulars.rest
        return _CHANGING.others_in(_MOVED.sub("I live", rest))

    @lazy
    def terms(self) -> frozenset[str]:
        return terms_of(self.rest)

    @lazy
    def head(self) -> tuple[str, str] | None:
        """Who or what the sentence is about, and its first term. None for "make it ..." and the like."""
        person = ""
        for word in self.rest:
            if first := term(word):
                return (person, first) if person else None
            if not person:
                is_own = _FIRST_PERSON.opens(word, [word]) or word in _OWNERS.words
                person = (
                    "own" if is_own else word if word == "the" or _THIRD_PERSON.opens(word, [word]) else ""
                )
        return (person, "") if person not in ("", "own", "the") else None

    @lazy
    def denied(self) -> frozenset[str]:
        """The terms that follow "not", "instead of" or "from"."""
        words = self.statement.words
        after = (words[at + 1 : at + 5] for at, word in enumerate(words) if word in _DENYING.words)
        denials = (following for following in after if _ONLY.words.isdisjoint(following[:1]))
        return terms_of(word for following in denials for word in takewhile(str.isalnum, following))

    @property
    def is_negated(self) -> bool:
        return self.has(_NEGATIONS)

    @lazy
    def is_unspaced(self) -> bool:
        return bool(UNSPACED_RUN.search(self.statement.said))

    @lazy
    def sorts(self) -> set[str]:
        return set(_by_likeness(self.values))

    @lazy
    def may_change_something(self) -> bool:
        return not self.statement.framed and (self.doubts or bool(self.values))


class Glance:
    """All the terms and sorts of value that a text's `Subject` could have, found without judging it."""

    def __init__(self, text: str) -> None:
        self._text = text

    @lazy
    def terms(self) -> frozenset[str]:
        return terms_in(f"{self._text} live" if "moved" in self._text.lower() else self._text)

    @lazy
    def sorts(self) -> set[str]:
        return set(_by_likeness(particulars(self._text).values))


def may_bear_on(new: Subject, old: Glance, turns_apart: int) -> bool:
    """A quick test. If it is false, so are `replaces` and `may_change`."""
    if new.kind == "name" or new.is_unspaced:
        return True
    if not new.doubts and new.sorts.isdisjoint(old.sorts):
        return False
    if turns_apart <= NEAR and (new.values or new.statement.odds("change") > LIKELY):
        return True
    shared = len(new.terms & old.terms)
    return 2 * shared >= len(new.terms) or bool(shared and new.doubts and (new.values or new.denied))


def replaces(new: Subject, old: Subject) -> bool:
    if new.has(_ADDITIONS) or old.statement.framed or not _same_owner(new, old):
        return False
    if not _asserts(new, old):
        return False
    if new.corrects and (_reverses(new, old) or _swaps_a_term(new, old)):
        return True
    if not new.terms <= old.terms or not _swaps_values(new, old):
        return False
    if new.is_negated != old.is_negated and not _denies_the_old_value(new, old):
        return False
    # A word put into Chinese parts a pair of characters that is still said.
    unsaid = sum(
        not (UNSPACED_RUN.match(each) and set(each) <= set(new.statement.said))
        for each in old.terms - new.terms
    )
    if not new.corrects:
        is_same = not unsaid and (new.head == old.head) and new.statement.weight > 0
        is_same = is_same and not new.statement.preamble
        return is_same and (
            _SLOTS.is_in(new.statement.said, new.rest) or new.statement.odds("change") > POSSIBLE
        )
    if old.kind in ("name", "health", "taste", "personal") and not new.terms:
        return False
    # A sentence that states two things is not replaced by a change to one of them.
    return not unsaid or (unsaid <= _MOST_UNSAID and not old.is_unspaced and not old.has(_CONJUNCTIONS))


def _asserts(new: Subject, old: Subject) -> bool:
    """False of "Is my budget $800?", of "My budget was $300" and of "not just peanuts"."""
    text, words = new.statement.said, new.statement.words
    if text[-1] in "?？" and not (new.corrects and _POLITE.is_in(text[:6], words[:3])):
        return False
    if any(word in _NEGATIONS.words and after in _ONLY.words for word, after in pairwise(words)):
        return False
    return not new.has(_PAST) or old.has(_PAST) or new.has(_MOVING)


def _denies_the_old_value(new: Subject, old: Subject) -> bool:
    """True of "Bergen, not Oslo" and "No, Bergen", and false of "My budget is not $800"."""
    given = terms_in(" ".join(value for sort, each in new.values.items() for value in each))
    before = terms_in(" ".join(value for each in old.values.values() for value in each))
    return new.corrects and not old.is_negated and not given - before <= new.denied


def could_replace(new: Subject, old: Subject) -> bool:
    """Enough evidence where a model says so too."""
    related = new.corrects or not new.terms.isdisjoint(old.terms)
    return related and not new.has(_ADDITIONS) and _same_owner(new, old) and _asserts(new, old)


def may_change(new: Subject, old: Subject, turns_apart: int, *, same_day: bool) -> bool:
    """Whether showing `old` without `new` could mislead."""
    if new.kind == old.kind == "name":
        return True
    doubts = new.doubts and new.kind not in ("chat", "foreign")
    if (
        new.statement.odds("change") > LIKELY
        and new.kind != "foreign"
        and turns_apart <= JUST_BEFORE
        and (same_day or len(new.terms) <= _BRIEF)
        and old.kind in _OF_A_TASK
    ):
        return True
    shared = len(new.terms & old.terms)
    same_subject = shared > 0 and 2 * shared >= max(len(new.terms), len(old.terms))
    if doubts and same_subject:
        return True
    ours, theirs = _by_likeness(new.values), _by_likeness(old.values)
    differing = {sort for sort in ours.keys() & theirs.keys() if not theirs[sort] <= ours[sort]}
    # Two codes are mostly those of two things.
    if not (differing if doubts else differing - {"code"}):
        return False
    if len(old.terms) > 2 * _BRIEF or (old.kind not in _OF_A_TASK and old.statement.weight > MINOR + 1):
        return same_subject and new.kind == old.kind
    if doubts and (
        not new.terms or (shared and (len(new.terms) <= _BRIEF or (turns_apart <= NEAR and same_day)))
    ):
        return True
    # A further search or booking in the same task is short, and names little but its values.
    is_brief = (
        len(new.terms) <= _BRIEF or 2 * shared >= len(new.terms) or (doubts and len(new.terms) <= 2 * _BRIEF)
    )
    is_for_task = (
        doubts
        or new.kind in _OF_A_TASK
        or (len(new.terms) <= 2 and new.statement.weight <= MINOR and new.kind != "foreign")
    )
    in_one_task = turns_apart <= NEAR and same_day and is_brief and is_for_task
    return in_one_task or (same_subject and new.statement.weight > 0)


def _by_likeness(values: dict[str, set[str]]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for sort, each in values.items():
        found.setdefault(_ALIKE.get(sort, sort), set()).update(each)
    return found


def _same_owner(new: Subject, old: Subject) -> bool:
    """False of "I live in ..." against "my sister lives in ..."."""
    if new.head and people_among(new.terms) != people_among(old.terms) and new.head[0] == "own":
        return False
    if new.head is None or not new.head[1]:
        return new.head is None or new.head == old.head
    if old.head is None:
        return new.head[0] in ("own", "the")
    return new.head[1] == old.head[1] and (
        new.head[0] == old.head[0] or (new.corrects and new.head[0] == "the")
    )


def _swaps_values(new: Subject, old: Subject) -> bool:
    """Whether each of the old values is repeated or gives way to a new one, and one does give way."""
    swapped = False
    for sort, theirs in old.values.items():
        ours = new.values.get(sort, set())
        gone = {value for value in theirs if value not in ours or term(value) in new.denied}
        if len(gone) > min(len(ours - theirs), 1):
            return False
        swapped = swapped or bool(gone)
    return swapped


def _reverses(new: Subject, old: Subject) -> bool:
    """True of "You can use tables now" after "Never use tables", and of "I'm no longer vegetarian"."""
    return (
        bool(new.terms)
        and new.terms == old.terms
        and new.values == old.values
        and new.is_negated != old.is_negated
    )


def _swaps_a_term(new: Subject, old: Subject) -> bool:
    """True of "I'm allergic to cashews, not peanuts" after "I'm allergic to peanuts"."""
    kept = old.terms - new.denied
    return (
        not old.is_negated
        and not old.values
        and kept != old.terms
        and bool(kept)
        and kept < new.terms - new.denied
    )
