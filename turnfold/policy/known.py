"""What is known of a conversation now, its unfolded turns and its corrections included. No model is asked."""

from collections.abc import Sequence
from typing import NamedTuple

from turnfold.memory import added
from turnfold.memory.carry import QUESTION, Memory, remember
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.view import Summary
from turnfold.steps.corrections import Corrections, load_corrections
from turnfold.steps.facts import Fact, Withdrawal


class Known(NamedTuple):
    facts: tuple[Fact, ...]  # current ones, oldest first; an added one has the kind "added"
    withdrawals: tuple[Withdrawal, ...]  # asked for in turns, and then by `forget`


def known(
    summary: Summary, turns: Sequence[Turn], corrections: Corrections | str | None, policy: Policy
) -> Known:
    """`corrections` may be as they are stored. Turns that the summary covers are passed over."""
    if not isinstance(corrections, Corrections):
        corrections = load_corrections(corrections)
    facts, notes = memory_now(summary, turns, corrections, policy)
    followed = {key for fact in facts if fact.weight and not fact.replaced_by for key in fact.follow_ups}
    current = [fact for fact in facts if not fact.replaced_by and (fact.weight or fact.key in followed)]
    current += map(added.as_fact, added.standing(corrections.added, notes.retired))
    forgotten = (each.withdrawal for each in corrections.forgotten)
    return Known(tuple(sorted(current, key=lambda fact: fact.seq)), (*notes.withdrawals, *forgotten))


def memory_now(summary: Summary, turns: Sequence[Turn], corrections: Corrections, policy: Policy) -> Memory:
    """As a local fold of all the turns would leave it, with replaced facts and with no cap."""
    facts, notes = remember(
        Memory(summary.facts, summary.notes),
        [turn for turn in turns if turn.seq > summary.covered_through and not turn.pinned],
        keep_secrets=policy.keep_secrets,
        corrections=corrections,
    ).memory
    return Memory(tuple(fact for fact in facts if fact.kind != QUESTION), notes)
