"""The contexts that are compared, each within one budget."""

from collections.abc import Sequence
from typing import Literal, get_args

from turnfold.context import Context
from turnfold.formats import Message, role_of
from turnfold.memory.readback import split_facts
from turnfold.messages.groups import group
from turnfold.messages.turn import Turn
from turnfold.policy.view import SUMMARY_PREFIX

Method = Literal["truncation", "summary", "facts", "recall"]

METHODS: tuple[Method, ...] = get_args(Method)
TITLES: dict[Method, str] = {
    "truncation": "Truncation",
    "summary": "Summary only",
    "facts": "+ facts",
    "recall": "+ recall",
}


def truncate(turns: Sequence[Turn], budget: int) -> list[Message]:
    """The system prompt and pinned turns, then the newest whole groups that fit."""
    groups = group(turns)
    lead = next((n for n, each in enumerate(groups) if role_of(each[0].message) != "system"), len(groups))
    kept = {n for n, each in enumerate(groups) if n < lead or any(turn.pinned for turn in each)}
    room = budget - sum(turn.tokens for n in kept for turn in groups[n])
    for n in reversed(range(len(groups))):
        if n not in kept:
            room -= sum(turn.tokens for turn in groups[n])
            if room < 0:
                break
            kept.add(n)
    return [turn.message for n in sorted(kept) for turn in groups[n]]


def without_facts(context: Context) -> list[Message]:
    """A context read with no query, with only the summary's text where summary and facts stood."""
    messages = list(context.messages)
    if context.summary is not None:
        place = context.report.seqs.index(None)
        messages[place] = {**messages[place], "content": SUMMARY_PREFIX + split_facts(context.summary)[0]}
    return messages
