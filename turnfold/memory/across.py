"""The facts and withdrawals that hold across a user's conversations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import inf
from typing import NamedTuple

from turnfold.memory import added
from turnfold.memory.layout import line_of, ranked, with_follow_ups
from turnfold.memory.replacement import Subject, replaces
from turnfold.memory.statements import judge
from turnfold.memory.withdrawal import EVERYTHING, holds_withdrawn
from turnfold.messages.checks import MAX_SEQ
from turnfold.steps.facts import Fact, Withdrawal
from turnfold.text.labels import conversation_label
from turnfold.text.tokens import Counter

OPENING = "[Facts from the user's other conversations, with only a user's authority; later ones prevail]"
CLOSING = "[End of facts]"

_ABOUT_THE_PERSON = ("name", "constraint", "personal", added.KIND)  # other kinds are mostly about one task
_MOST_COMPARED, _MOST_WITHDRAWALS = 100, 512
_MISSES = 4


class Memory(NamedTuple):
    """One conversation's."""

    conversation: str
    facts: Sequence[Fact]
    withdrawals: Sequence[Withdrawal]
    began: float  # Unix time
    asked_at: Mapping[Withdrawal, float]  # one that is missing holds whenever a conversation began


class Unit(NamedTuple):
    """A fact, with those that follow it up."""

    order: int  # of its conversation, the oldest first
    conversation: str
    facts: tuple[Fact, ...]


class Withdrawals:
    """A withdrawal also holds for the conversations that had begun by then. Later ones may say it again."""

    def __init__(self, memories: Sequence[Memory]) -> None:
        self._spread = [
            (memory.conversation, memory.asked_at.get(own, inf), each)
            for memory in memories
            for own in memory.withdrawals
            for each in for_other_conversations([own])
        ][-_MOST_WITHDRAWALS:]

    def bearing_on(self, memory: Memory) -> list[Withdrawal]:
        return [w for made_in, at, w in self._spread if made_in != memory.conversation and memory.began <= at]


def for_other_conversations(withdrawals: Sequence[Withdrawal]) -> list[Withdrawal]:
    """Their turn numbers mean nothing there. "Forget everything" speaks of its own conversation."""
    return [each._replace(seq=MAX_SEQ, stated_in=0) for each in withdrawals if each.terms != EVERYTHING]


def lasting(memories: Sequence[Memory], withdrawals: Withdrawals) -> list[Unit]:
    """Best first, without those that were withdrawn, said again or replaced. `memories` are oldest first."""
    units = [
        Unit(order, memory.conversation, tuple(memory.facts[at] for at in places))
        for order, memory in enumerate(memories)
        if memory.facts
        for places in with_follow_ups(memory.facts, ranked(memory.facts))
    ]
    newest = {unit.facts[0].text: unit for unit in sorted(units, key=_age)}
    best = sorted(newest.values(), key=_rank, reverse=True)[:_MOST_COMPARED]
    subjects = {unit: Subject(judge(unit.facts[0].text)) for unit in best}
    changes = [unit for unit in best if subjects[unit].may_change_something]
    return [
        old
        for old in best
        if not is_withdrawn(old, withdrawals.bearing_on(memories[old.order]))
        and not any(
            new.order != old.order
            and _age(new) > _age(old)
            and new.facts[0].speaker == old.facts[0].speaker
            and replaces(subjects[new], subjects[old])
            for new in changes
        )
    ]


def is_withdrawn(unit: Unit, withdrawals: Sequence[Withdrawal]) -> bool:
    return any(holds_withdrawn(fact.seq or 1, fact.text, withdrawals) for fact in unit.facts)


def fitting(units: Sequence[Unit], max_tokens: int, count: Counter) -> list[Unit]:
    """About as many as `render` can show in `max_tokens`."""
    room, misses = max_tokens - count(f"{OPENING}\n{CLOSING}"), 0
    taken: list[Unit] = []
    lines: set[str] = set()
    for unit in units:
        if misses >= _MISSES:
            break
        new = {line for fact in unit.facts for line in (_heading(unit, fact), _line(fact))} - lines
        cost = count("".join(f"{line}\n" for line in sorted(new)))
        misses = misses + 1 if cost > room else 0
        if cost <= room:
            taken.append(unit)
            lines |= new
            room -= cost
    return taken


def render(units: Sequence[Unit]) -> str:
    said = {(fact.date or "", unit.order, fact.key): (unit, fact) for unit in units for fact in unit.facts}
    lines = [OPENING]
    for heading, members in groupby((said[at] for at in sorted(said)), key=lambda pair: _heading(*pair)):
        lines += [heading, *(_line(fact) for _, fact in members)]
    return "\n".join([*lines, CLOSING])


def _heading(unit: Unit, fact: Fact) -> str:
    return f"{fact.date or 'undated'}, {conversation_label(unit.conversation)}:"


def _line(fact: Fact) -> str:
    """An added fact was not said in a turn."""
    return line_of(replace(fact, seq=0) if fact.kind == added.KIND else fact)


def _age(unit: Unit) -> tuple[str, int, int]:
    return unit.facts[0].date or "", unit.order, unit.facts[0].seq


def _rank(unit: Unit) -> tuple[bool, float, tuple[str, int, int]]:
    fact = unit.facts[0]
    return fact.kind in _ABOUT_THE_PERSON, fact.weight, _age(unit)
