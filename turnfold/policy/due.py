"""Whether a fold is due, and which turns it takes. SQL's `is_over_threshold` is tested equal."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from turnfold.messages.groups import Group
from turnfold.policy.definition import Policy


class Unfolded(NamedTuple):
    """The turns that count against a policy's thresholds."""

    turns: int
    tokens: int  # of those that are not pinned
    requested: bool = False  # by `compact`, an edit or a rebuild

    def is_due(self, policy: Policy) -> bool:
        return self.requested or self.turns > policy.threshold or self.is_too_large(policy)

    def is_too_large(self, policy: Policy) -> bool:
        return self.tokens > policy.token_threshold


def choose_cut(
    groups: Sequence[Group], policy: Policy, unfolded: Unfolded, last_seq: int, newest_user: int
) -> int:
    """The last turn to fold, or 0 if there is none. `groups` may be only the start of a backlog."""
    # The last group always stays: it is pending, or unseen by the model, or read only in part.
    taken = sum(members[-1].seq <= last_seq - policy.keep for members in groups[:-1])
    if unfolded.is_too_large(policy):
        # Down to half the threshold, so that the next turn does not trigger another fold.
        sizes = [sum(turn.tokens for turn in members if not turn.pinned) for members in groups]
        remaining = list(accumulate(reversed(sizes)))[::-1]
        while taken < len(groups) - 1 and remaining[taken] > policy.token_threshold // 2:
            taken += 1
    # The newest user turn stays in the context anyway, so a range never ends with it.
    while taken and (groups[taken - 1][0].pinned or groups[taken - 1][0].seq == newest_user):
        taken -= 1
    return groups[taken - 1][-1].seq if taken else 0
