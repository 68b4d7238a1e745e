"""The two things that the engine is asked for: a fold, or a context that fits a budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnfold.messages.groups import Group, is_exchange
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.due import Unfolded
from turnfold.policy.view import SUMMARY_PREFIX, Summary, View, pinned_groups
from turnfold.steps.facts import Withdrawal
from turnfold.text.tokens import count_text

SUMMARY_FRAME_TOKENS = len(SUMMARY_PREFIX) // 2  # generous for the prefix and the message around it
_TEXT_SHARE = 0.35  # in a tight budget the facts say more per token than prose does


class Parts(NamedTuple):
    """A view's turns, by what a step may do to them."""

    groups: list[Group]  # may be changed or removed
    current: Group  # its results may be shortened
    fixed: list[Turn]  # no step is given these


class Range(NamedTuple):
    """What a compression takes."""

    groups: Sequence[Group]
    room: int | None  # for the whole summary message; None leaves it to the policy's caps
    text_room: int | None = None  # for its text, as opposed to its facts


class Shares(NamedTuple):
    """How a budget has been divided beforehand."""

    keep_from: int  # no step is given this turn or later ones
    text_tokens: int


@dataclass(frozen=True)
class Fold:
    """Reduce the turns up to `cut`, and store the result."""

    policy: Policy
    cut: int
    source: Sequence[Group]  # the originals that no summary covers, from the oldest
    unread_tokens: int = 0  # of the backlog beyond the view
    attempt: int = 0
    withdrawals: Sequence[Withdrawal] = ()  # those of the summary that a rebuild is replacing

    def parts(self, view: View) -> Parts:
        return _split(pinned_groups(view.turns), view, self.cut, ())

    def range(self, view: View) -> Range:
        return Range(self.source, None)

    def has_unread(self, summary: Summary) -> bool:
        start = summary.resume.seq if summary.resume else 0
        return any(not turn.pinned and turn.seq >= start for members in self.source for turn in members)

    def excess(self, view: View) -> int | None:
        return None

    def met(self, view: View) -> bool:
        summary = view.summary
        dropped = sum(change.how == "dropped" for change in summary.changes.values())
        turns = view.last_seq - summary.start_after - dropped
        tokens = self.unread_tokens + sum(
            t.tokens for t in view.turns if not t.pinned and t.seq > summary.start_after
        )
        return not Unfolded(turns, tokens).is_due(self.policy) or not self.parts(view).groups


@dataclass(frozen=True)
class Fit:
    """Bring the view within `budget` for one request, and store nothing."""

    policy: Policy
    budget: int
    shares: Shares | None = None

    def parts(self, view: View) -> Parts:
        groups = pinned_groups(view.turns)
        if self.shares:
            return _split(groups, view, self.shares.keep_from - 1, ())
        last = groups[-1] if groups else ()
        in_progress = last and is_exchange(last)
        if in_progress and not _protected(last, view):
            return _split(groups[:-1], view, view.last_seq, last)
        return _split(groups, view, view.last_seq, ())

    def range(self, view: View) -> Range:
        """The newest groups stay while they leave the summary its caps, or half of the room."""
        groups, current, fixed = self.parts(view)
        room = self.budget - sum(turn.tokens for turn in (*fixed, *current))
        if self.shares:
            return Range(groups, room, self.shares.text_tokens)
        reserved = self.summary_room(room, view.summary)
        taken = len(groups)
        while taken and room - (size := sum(turn.tokens for turn in groups[taken - 1])) >= reserved:
            room -= size
            taken -= 1
        return Range(groups[:taken], room, int(room * _TEXT_SHARE))

    def summary_room(self, room: int, summary: Summary) -> int:
        caps = self.policy.summary_tokens + self.policy.facts_tokens + SUMMARY_FRAME_TOKENS
        return max(0, min(caps + (count_text(summary.added_text) if summary.added_text else 0), room // 2))

    def excess(self, view: View) -> int | None:
        return view.tokens - self.budget

    def met(self, view: View) -> bool:
        return view.tokens <= self.budget


Goal = Fold | Fit


def _protected(members: Group, view: View) -> bool:
    return any(turn.pinned or turn.seq == view.newest_user for turn in members)


def _split(groups: Sequence[Group], view: View, through: int, current: Group) -> Parts:
    parts = Parts([], current, [])
    for members in groups:
        if members[-1].seq > through or _protected(members, view):
            parts.fixed.extend(members)
        else:
            parts.groups.append(members)
    return parts
