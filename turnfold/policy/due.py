"""Whether a fold is due, and which turns it takes.

SQL's `is_over_threshold` and `quiet_time` are tested equal.
"""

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
    idle_seconds: float | None = None  # since the last append; None unless a quiet fold is still to come

    def is_due(self, policy: Policy) -> bool:
        return self.is_pressing(policy) or self.is_quiet(policy)

    def is_pressing(self, policy: Policy) -> bool:
        """Whether a fold is due even while the conversation goes on."""
        return self.requested or self.turns > policy.threshold or self.is_too_large(policy)

    def is_too_large(self, policy: Policy) -> bool:
        return self.tokens > policy.token_threshold

    def is_quiet(self, policy: Policy) -> bool:
        return self.quiet_in(policy) == 0

    def quiet_in(self, policy: Policy) -> float | None:
        """The seconds until a quiet fold is due if nothing is appended, or None if none will be."""
        if policy.quiet_seconds is None or self.idle_seconds is None or self.tokens <= policy.quiet_tokens:
            return None
        return max(policy.quiet_seconds - self.idle_seconds, 0)


def choose_cut(
    groups: Sequence[Group], policy: Policy, unfolded: Unfolded, last_seq: int, newest_user: int
) -> int:
    """The last turn to fold, or 0 if there is none. `groups` may be only the start of a backlog."""
    # The last group always stays: it is pending, or unseen by the model, or read only in part.
    taken = sum(members[-1].seq <= last_seq - policy.keep for members in groups[:-1])
    sizes = [sum(turn.tokens for turn in members if not turn.pinned) for members in groups]
    if (most_kept := _most_kept(policy, unfolded)) is not None:
        remaining = list(accumulate(reversed(sizes)))[::-1]
        while taken < len(groups) - 1 and remaining[taken] > most_kept:
            taken += 1
    # The newest user turn stays in the context anyway, so a range never ends with it.
    while taken and (groups[taken - 1][0].pinned or groups[taken - 1][0].seq == newest_user):
        taken -= 1
    # A quiet fold is only there to save, which it cannot if the summary may outweigh what it replaces.
    is_optional = unfolded.is_quiet(policy) and not unfolded.is_pressing(policy)
    if is_optional and sum(sizes[:taken]) <= policy.summary_tokens + policy.facts_tokens:
        return 0
    return groups[taken - 1][-1].seq if taken else 0


def _most_kept(policy: Policy, unfolded: Unfolded) -> int | None:
    """In tokens. Half of the size that made the fold due, so that the next turn does not trigger another."""
    limits = [] if policy.keep_tokens is None else [policy.keep_tokens]
    if unfolded.is_too_large(policy):
        limits.append(policy.token_threshold // 2)
    if unfolded.is_quiet(policy):
        limits.append(policy.quiet_tokens // 2)
    return min(limits, default=None)
