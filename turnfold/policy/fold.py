"""One fold, from the turns that were read to the summary that is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from turnfold.errors import ModelError, QuotaExceeded
from turnfold.formats import FORMATS, role_of
from turnfold.messages.groups import Group
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.due import Unfolded, choose_cut
from turnfold.policy.engine import Decision, Reduction, StepResources, reduce
from turnfold.policy.goals import Fold
from turnfold.policy.view import (
    Summary,
    View,
    changed,
    pinned_groups,
    state_of,
    with_format,
    with_state_pinned,
)
from turnfold.steps.facts import Fact, Withdrawal
from turnfold.text.tokens import count_text


@dataclass(frozen=True)
class Backlog:
    policy: Policy
    summary: Summary
    turns: Sequence[Turn]  # originals after summary.start_after; the oldest part, if there are many
    last_seq: int
    newest_user: int
    unfolded: Unfolded
    dropped: Sequence[Turn] = ()  # originals from summary.covered_through on, if trims have dropped some
    withdrawals: Sequence[Withdrawal] = ()  # those of the summary that a rebuild is replacing


@dataclass(frozen=True)
class Folded:
    summary: Summary
    decision: Decision
    first_seq: int
    last_seq: int
    facts: tuple[Fact, ...]
    prompt_version: str | None
    more: bool  # the range was only a piece of what is due
    # The thresholds count from this turn on, less what trims have removed after it.
    count_after: int
    removed_turns: int
    removed_tokens: int

    @property
    def step(self) -> str:
        return ",".join(self.decision.ran or self.decision.chosen)


def plan(backlog: Backlog) -> tuple[View, Fold] | None:
    """None if there is nothing to fold in the turns that were read."""
    policy, summary = (
        backlog.policy,
        with_format(backlog.summary, backlog.turns, backlog.newest_user, count_text),
    )
    groups = pinned_groups(with_state_pinned(backlog.turns))
    visible = changed([turn for members in groups for turn in members], summary, count_text)
    shown = pinned_groups(visible) if summary.changes else groups
    cut = choose_cut(shown, policy, backlog.unfolded, backlog.last_seq, backlog.newest_user)
    source: Sequence[Group] = groups
    if backlog.dropped:
        cut = max(cut, summary.start_after)
        source = pinned_groups(with_state_pinned(backlog.dropped))[:-1]
    if not cut:
        return None
    loaded = sum(turn.tokens for turn in visible if not turn.pinned)
    unread = (
        max(0, backlog.unfolded.tokens - loaded)
        if backlog.turns and backlog.turns[-1].seq < backlog.last_seq
        else 0
    )
    if backlog.unfolded.is_quiet(policy):
        # Or the slightest trim would meet the target, since the conversation is under the thresholds already.
        policy = replace(policy, token_threshold=min(policy.token_threshold, policy.quiet_tokens))
    goal = Fold(
        policy, cut, [members for members in source if members[-1].seq <= cut], unread, 0, backlog.withdrawals
    )
    return View(summary, visible, backlog.last_seq, backlog.newest_user), goal


class Attempts:
    """Tries again at once after a failure whose next request will differ."""

    def __init__(self, most_refused: int = 2) -> None:
        self._most_refused = most_refused
        self.refused = 0  # replies refused so far, not counting the error that is raised

    def reduce(
        self, view: View, goal: Fold, resources: Callable[[], StepResources], earlier: int = 0
    ) -> Reduction:
        failure = None
        while True:
            try:
                return reduce(view, replace(goal, attempt=earlier + self.refused), resources())
            except QuotaExceeded:
                if failure is None:
                    raise
                self.refused -= failure.kind != "adapted"
                raise failure from None
            except ModelError as error:
                if error.kind not in ("adapted", "cut_off", "overflow") or self.refused >= self._most_refused:
                    raise
                # An endpoint has only so many parameters to refuse.
                self.refused += error.kind != "adapted" or (
                    failure is not None and str(failure) == str(error)
                )
                failure = error


def conclude(backlog: Backlog, goal: Fold, reduction: Reduction) -> Folded | None:
    """None if there is nothing to store."""
    unread = bool(backlog.turns) and backlog.turns[-1].seq < backlog.last_seq
    # Trims that found nothing in a whole piece must still move on to the next.
    if not (reduction.decision.ran or (unread and reduction.decision.chosen and not goal.policy.compresses)):
        return None
    view, compressed = reduction.view, reduction.compressed
    summary, previous = view.summary, backlog.summary
    read_through = (
        max([summary.read_through, *summary.changes]) if compressed else max(summary.read_through, goal.cut)
    )
    start_after = summary.start_after if compressed else max(summary.start_after, _dropped_prefix(view, goal))
    changes = {seq: change for seq, change in summary.changes.items() if seq > start_after}
    read = [*(turn for members in goal.source for turn in members), *view.turns]
    held = {*summary.held, *(turn.seq for turn in read if turn.pinned and turn.seq <= start_after)}
    passed = [turn for turn in backlog.turns if turn.seq <= start_after and not turn.pinned]
    items = [*summary.state_items.items(), *((name, turn.seq) for turn in passed if (name := state_of(turn)))]
    state_items = dict(items)
    held -= {seq for name, seq in items if seq != state_items[name]}
    summary = replace(
        summary,
        read_through=max(read_through, start_after),
        start_after=start_after,
        changes=changes,
        held=sorted(held),
        anchor=_anchor(
            backlog, start_after, must_open=FORMATS[summary.format].opens_with_user and summary.text is None
        ),
        state_items=state_items,
        trimmed_chars=summary.trimmed_chars if changes or summary.covered_through < start_after else 0,
    )
    more = unread or (compressed is not None and summary.covered_through < goal.cut)
    first, last = (
        (previous.covered_through + 1, max(compressed.last_seq, summary.covered_through))
        if compressed
        else (
            previous.start_after + 1,
            goal.cut,
        )
    )
    if compressed or goal.met(replace(view, summary=summary)):
        dropped = sum(change.how == "dropped" for change in changes.values())
        baseline = (start_after, dropped, sum(change.saved for change in changes.values()))
    else:
        # The policy can do no more for these turns, so the next fold waits for new ones.
        baseline = (goal.cut, 0, 0)
    facts, version = (compressed.facts, compressed.prompt_version) if compressed else ((), None)
    return Folded(summary, reduction.decision, first, last, facts, version, more, *baseline)


def _dropped_prefix(view: View, goal: Fold) -> int:
    """The last turn before which trims have left nothing, so that reads can start after it."""
    groups = goal.parts(view).groups
    # What a read would never load is let go, or a policy that only clears would grow without bound.
    excess = sum(map(len, groups)) - goal.policy.read_turns // 2
    end = goal.cut
    for members in groups:
        if excess <= 0:
            end = members[0].seq - 1
            break
        excess -= len(members)
    # No step is given the newest user turn, so it is passed only for the sake of later turns that are gone.
    stays = {turn.seq for turn in goal.parts(view).fixed}
    if view.newest_user <= end and stays.issuperset(range(view.newest_user, end + 1)):
        return view.newest_user - 1
    return end


def _anchor(backlog: Backlog, start_after: int, *, must_open: bool) -> int | None:
    """The user turn that stays although the fold went past it."""
    if 0 < backlog.newest_user <= start_after:
        return backlog.newest_user
    if not must_open:
        return None
    # With no summary in front, some requests still have to begin with a user turn.
    said = [
        turn.seq for turn in backlog.turns if role_of(turn.message) == "user" and turn.seq <= start_after + 1
    ]
    if not said:
        return backlog.summary.anchor
    return said[-1] if said[-1] <= start_after else None
