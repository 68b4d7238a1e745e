"""Turns a view into the messages of a request, within a budget."""

from collections.abc import Sequence
from dataclasses import replace

from turnfold.context import Context, Report, TurnNumbers
from turnfold.errors import BudgetExceeded
from turnfold.formats import Message, format_of, role_of
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.engine import Reduction, StepResources, reduce
from turnfold.policy.goals import Fit
from turnfold.policy.view import Change, View
from turnfold.text.tokens import Counter


def assemble(
    view: View, policy: Policy, budget: int | None, resources: StepResources, *, due: bool = False
) -> Context:
    stored = view.summary
    if policy.drop_old_thinking and stored.seen_seq:
        view = without_old_thinking(view, stored.seen_seq, resources.count)
    steps: Sequence[str] = ()
    anthropic = stored.anthropic
    tokens = view.tokens
    if budget is not None and tokens > budget:
        anthropic = anthropic or _any_anthropic(view.turns)
        reduction = _fit(view, Fit(policy, budget), resources)
        view, steps, tokens = reduction.view, reduction.decision.ran, reduction.view.tokens

    summary, turns = view.summary, view.turns
    if summary.text is not None:
        anthropic = anthropic or _any_anthropic(turns)
        role = policy.summary_role if policy.summary_role != "auto" else "user" if anthropic else "system"
        front = _front(turns, summary.start_after, summary.held, anthropic)
        if front and front[-1] is not turns[len(front) - 1]:
            moved = {turn.seq for turn in front}
            turns = [*front, *(turn for turn in turns if turn.seq not in moved)]
    messages = [turn.message for turn in turns]
    seqs: list[int | None] = [turn.seq for turn in turns]
    through = (
        stored.covered_through if summary.text is not None else 0
    )  # a tiny budget has no room for a summary
    lag = max(0, view.last_seq - stored.start_after - policy.keep) if due else 0
    report = Report(view.last_seq, lag, seqs, _absent(view.turns, through, view.last_seq), steps=steps)
    if summary.changes:
        present = sorted(set(summary.changes).intersection(turn.seq for turn in turns))
        report.cleared = [seq for seq in present if summary.changes[seq].how == "cleared"]
        report.shortened = [seq for seq in present if summary.changes[seq].how == "shortened"]
    if summary.text is not None:
        messages.insert(len(front), summary.message(role))
        seqs.insert(len(front), None)
    return Context(messages, tokens, summary.body, through, report)


def _fit(view: View, goal: Fit, resources: StepResources) -> Reduction:
    _, current, fixed = goal.parts(view)
    protected = sum(turn.tokens for turn in fixed)
    if protected > goal.budget:
        raise BudgetExceeded(
            f"the protected turns (system, pinned and the newest user turn) take {protected:,} tokens, "
            f"and the budget is {goal.budget:,}. Raise max_tokens, or shorten or unpin those turns.",
            goal.budget,
            protected,
            protected,
        )
    reduction = reduce(view, goal, resources)
    needed, decision = reduction.view.tokens, reduction.decision
    if needed > goal.budget:
        protected += sum(
            turn.tokens for turn in reduction.view.turns if current and turn.seq >= current[0].seq
        )
        tried = f"after {', '.join(decision.chosen)}" if decision.chosen else "and no local step was selected"
        raise BudgetExceeded(
            f"the context takes {needed:,} tokens ({protected:,} of them protected) {tried}; the budget is "
            f"{goal.budget:,}{f' ({decision.note})' if decision.note else ''}. "
            f"Raise max_tokens, or let policy {goal.policy.name!r} run a local step that removes more.",
            goal.budget,
            needed,
            protected,
        )
    return reduction


def _any_anthropic(turns: Sequence[Turn]) -> bool:
    return any(
        type(turn.message.get("content")) is list and format_of(turn.message).opens_with_user
        for turn in turns
    )


def _front(turns: Sequence[Turn], start_after: int, held: Sequence[int], anthropic: bool) -> list[Turn]:
    """The turns that stand before the summary."""
    front: list[Turn] = []
    for turn in turns:
        leading = turn.seq == len(front) + 1 and turn.pinned and role_of(turn.message) == "system"
        if turn.seq > start_after and not leading:
            break
        if turn.pinned or turn.seq in held:
            front.append(turn)
    if anthropic:
        # Its requests begin with a user turn, so the summary goes before a pinned reply.
        first = next((i for i, turn in enumerate(front) if role_of(turn.message) != "system"), None)
        if first is not None and role_of(front[first].message) != "user":
            return front[:first]
    return front


def _absent(turns: Sequence[Turn], through: int, last_seq: int) -> TurnNumbers:
    ranges, expected = [], through + 1
    for turn in turns:
        if turn.seq >= expected:
            if turn.seq > expected:
                ranges.append(range(expected, turn.seq))
            expected = turn.seq + 1
    if expected <= last_seq:
        ranges.append(range(expected, last_seq + 1))
    return TurnNumbers(ranges)


def _without_thinking(message: Message) -> Message:
    format = format_of(message)
    return format.with_blocks(message, lambda b: None if next(format.read(b)).kind == "signed" else b)


def without_old_thinking(view: View, seen_seq: int, count: Counter) -> View:
    turns, changes = [], dict(view.summary.changes)
    for turn in view.turns:
        message = _without_thinking(turn.message) if turn.seq <= seen_seq else turn.message
        if message is turn.message:
            turns.append(turn)
        elif message["content"]:
            turns.append(replace(turn, message=message, tokens=count_message(message, count)))
            changes[turn.seq] = Change("shortened", message, turn.tokens - turns[-1].tokens)
    return replace(view, summary=replace(view.summary, changes=changes), turns=turns)
