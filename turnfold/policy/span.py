"""Chooses the turns that a fold takes."""

from collections.abc import Sequence
from itertools import accumulate

from turnfold.messages.groups import Group
from turnfold.policy.definition import Policy


def choose_cut(
    groups: Sequence[Group], policy: Policy, *, last_seq: int, newest_user: int, under_pressure: bool
) -> int:
    """The last turn to fold, or 0 if there is none. `groups` may be only the start of a backlog."""
    # The last group always stays: it is pending, or unseen by the model, or read only in part.
    taken = sum(members[-1].seq <= last_seq - policy.keep for members in groups[:-1])
    if under_pressure:
        # Down to half the threshold, so that the next turn does not trigger another fold.
        sizes = [sum(turn.tokens for turn in members if not turn.pinned) for members in groups]
        remaining = list(accumulate(reversed(sizes)))[::-1]
        while taken < len(groups) - 1 and remaining[taken] > policy.token_threshold // 2:
            taken += 1
    # The newest user turn stays in the context anyway, so a range never ends with it.
    while taken and (groups[taken - 1][0].pinned or groups[taken - 1][0].seq == newest_user):
        taken -= 1
    return groups[taken - 1][-1].seq if taken else 0
