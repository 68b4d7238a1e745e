"""Runs a trim, checks what it returned, and records what it changed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from turnfold.errors import InvalidMessage, StepFailed
from turnfold.formats import Message, format_of, links, role_of
from turnfold.messages.checks import check_message, to_json
from turnfold.messages.groups import Group
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Step
from turnfold.policy.goals import Fit, Goal
from turnfold.policy.view import Change, View
from turnfold.settings import Settings
from turnfold.steps.handlers import TrimInput
from turnfold.steps.model import Model
from turnfold.text.tokens import Counter

_LIMITS = Settings()


def trim(view: View, goal: Goal, step: Step, run: Callable[[Any], Any], model: Model, count: Counter) -> View:
    """Returns `view` itself if the step changed nothing."""
    groups, current, fixed = goal.parts(view)
    room = 0
    if isinstance(goal, Fit):
        room = goal.budget - sum(turn.tokens for turn in fixed)
        # The newest result gives way to a summary only as far as there is something to summarize.
        earlier = view.summary.tokens + sum(turn.tokens for members in groups for turn in members)
        room -= max(min(earlier, goal.summary_room(room, view.summary)), min(view.summary.tokens, room // 2))
    request = TrimInput(
        tuple(groups), current, goal.excess(view), room, view.newest_user, model, step.params, count
    )
    if not request.turns:
        return view
    kept = _checked(run(request), request, f"step {step.id!r}", count)

    changes, removed = dict(view.summary.changes), 0
    newest = {turn.seq for turn in current}
    for before in request.turns:
        after = kept.get(before.seq)
        if after is before:
            continue
        saved = before.tokens + (changes[before.seq].saved if before.seq in changes else 0)
        removed += characters(before.message)
        if after is None:
            changes[before.seq] = Change("dropped", None, saved)
        else:
            cleared = step.id == "clear_tool_results" and before.seq not in newest
            changes[before.seq] = Change(
                "cleared" if cleared else "shortened", after.message, saved - after.tokens
            )
            removed -= characters(after.message)
    if changes == view.summary.changes:
        return view
    summary = replace(
        view.summary, changes=changes, trimmed_chars=view.summary.trimmed_chars + max(removed, 0)
    )
    return replace(view, summary=summary, turns=sorted([*fixed, *kept.values()], key=lambda turn: turn.seq))


def loss_ratio(view: View) -> float:
    """The share of the uncovered, unpinned turns' JSON characters that trims have removed."""
    lost = view.summary.trimmed_chars
    if not lost:
        return 0.0
    return lost / (lost + sum(characters(turn.message) for turn in view.turns if not turn.pinned))


def characters(message: Message) -> int:
    return len(to_json(message))


def _checked(result: object, request: TrimInput, owner: str, count: Counter) -> dict[int, Turn]:
    if not isinstance(result, Sequence) or not all(isinstance(turn, Turn) for turn in result):
        raise StepFailed(f"{owner} must return a list of the turns to keep.")
    given = {turn.seq: turn for turn in request.turns}
    seqs = [turn.seq for turn in result]
    if stray := [seq for seq in seqs if seq not in given]:
        raise StepFailed(f"{owner} returned turn {stray[0]}, which is protected or was not given to it.")
    if seqs != sorted(set(seqs)):
        raise StepFailed(f"{owner} repeated or reordered turns.")
    kept = {turn.seq: _checked_turn(given[turn.seq], turn.message, owner, count) for turn in result}
    for members in request.groups:
        if 0 < sum(turn.seq in kept for turn in members) < len(members):
            raise StepFailed(f"{owner} broke the group of {_span(members)}; keep or drop it whole.")
    for turn in request.current:
        if turn.seq not in kept or _shell(kept[turn.seq].message) != _shell(turn.message):
            raise StepFailed(
                f"{owner} touched the protected {_span(request.current)}; only results may change."
            )
    return kept


def _checked_turn(before: Turn, message: Message, owner: str, count: Counter) -> Turn:
    if message == before.message:
        return before
    try:
        message = check_message(message, _LIMITS)
    except InvalidMessage:
        raise StepFailed(f"{owner} made turn {before.seq} an invalid message.") from None
    if _place(message) != _place(before.message):
        raise StepFailed(
            f"{owner} changed the role, type or call ids of turn {before.seq}, which breaks its group."
        )
    tokens = count_message(message, count)
    if tokens > before.tokens:
        raise StepFailed(f"{owner} grew turn {before.seq} from {before.tokens} to {tokens} tokens.")
    return replace(before, message=message, tokens=tokens)


def _place(message: Message) -> tuple[object, ...]:
    return message.get("role"), role_of(message), message.get("type"), *links(message)


def _shell(message: Message) -> Message:
    return format_of(message).with_results(message, lambda text: "")


def _span(members: Group) -> str:
    return f"turns {members[0].seq} to {members[-1].seq}"
