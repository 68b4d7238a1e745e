"""Every fact of a conversation, with whether the context shows it, and why not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from turnfold.memory import added
from turnfold.memory.carry import QUESTION
from turnfold.memory.forgotten import facts_without
from turnfold.memory.layout import line_of, parse_lines
from turnfold.memory.withdrawal import holds
from turnfold.memory.words import terms_in
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.known import memory_now
from turnfold.policy.view import Summary, View
from turnfold.steps.corrections import Corrections, local_id
from turnfold.steps.facts import Fact, Notes
from turnfold.text.tokens import count_text

_OVER_BUDGET = "over the budget"


class Listed(NamedTuple):
    id: str  # within the conversation
    fact: Fact
    reason: str | None  # why the context does not show it; None if it does
    withdrawn_in: int | None


class _Shown:
    """The facts that a view has, as a quoted line or in a turn of its own."""

    def __init__(self, view: View) -> None:
        summary = view.summary
        self._turns = {turn.seq for turn in view.turns}.difference(summary.changes)
        lines = f"{summary.text or ''}\n{summary.facts_text}".split("\n")
        self._quotes = {(quote.seq, quote.text.strip('"')) for quote in parse_lines(lines)}

    def has(self, fact: Fact) -> bool:
        return fact.seq in self._turns or (fact.seq, " ".join(fact.text.split()).strip('"')) in self._quotes


def listed(view: View, fitted: View, folded: Sequence[Fact], policy: Policy) -> list[Listed]:
    """Oldest first. `fitted` is the view within its budget, and `folded` all that folds have found."""
    summary = view.summary
    current, notes = memory_now(summary, view.turns, summary.corrections, policy)
    carried = {fact.key for fact in current}
    passed = [f for f in facts_without(folded, summary.corrections.forgotten) if f.key not in carried]
    whole, shown = _Shown(view), _Shown(fitted)
    room = policy.facts_tokens - count_text(summary.facts_text)

    def why_not(fact: Fact, withdrawn_in: int | None) -> str:
        if ended := _ended(fact, withdrawn_in):
            return ended
        if whole.has(fact):
            return _OVER_BUDGET
        if fact.seq > summary.covered_through:
            return "its turn is trimmed"
        if not policy.facts_tokens:
            return "the policy keeps no facts"
        is_crowded_out = fact.weight if fact.key in carried else 2 * count_text(line_of(fact)) > room
        return "over the facts' token cap" if is_crowded_out else "not judged to be lasting"

    found = list(_added(view, fitted, notes))
    for fact in (*current, *passed):
        if fact.kind != QUESTION:
            withdrawn_in = None if fact.key in carried else _withdrawn_in(fact, notes)
            reason = None if shown.has(fact) else why_not(fact, withdrawn_in)
            found.append(Listed(local_id(*fact.key), fact, reason, withdrawn_in))
    return sorted(found, key=lambda each: (each.fact.seq, each.fact.kind == added.KIND))


def stated_in(seq: int, turns: Sequence[Turn], policy: Policy) -> list[Listed]:
    """What the local judge finds in one of the turns, whatever a fold has made of it since."""
    facts, _ = memory_now(Summary(), turns, Corrections(), policy)
    return [Listed(local_id(*fact.key), fact, None, None) for fact in facts if fact.seq == seq]


def _added(view: View, fitted: View, notes: Notes) -> Iterator[Listed]:
    shown = fitted.summary.added_text.split("\n")
    for each in view.summary.corrections.added:
        fact, withdrawn_in = added.as_fact(each), None
        if end := added.retirement_of(each, notes.retired):
            withdrawn_in = end.seq if end.is_withdrawn else None
            fact = replace(fact, replaced_by=None if end.is_withdrawn else end.seq)
        reason = None if added.line_of(each) in shown else _ended(fact, withdrawn_in) or _OVER_BUDGET
        yield Listed(each.id, fact, reason, withdrawn_in)


def _ended(fact: Fact, withdrawn_in: int | None) -> str | None:
    if withdrawn_in:
        return f"withdrawn by the user in turn {withdrawn_in}"
    return f"replaced by turn {fact.replaced_by}" if fact.replaced_by else None


def _withdrawn_in(fact: Fact, notes: Notes) -> int | None:
    later = [each for each in notes.withdrawals if each.seq >= fact.seq]
    terms = terms_in(fact.text) if later else frozenset()
    return next((each.seq for each in later if holds(each, fact.text, terms)), None)
