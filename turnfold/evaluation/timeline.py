"""When a service would have taken each turn of a conversation, and when it would have called its model."""

from collections.abc import Sequence
from itertools import pairwise

from turnfold.evaluation.samples import Sample
from turnfold.formats import role_of
from turnfold.messages.turn import Turn


def pauses(turns: Sequence[Turn], untimed_seconds: float) -> list[float]:
    """The seconds before each turn. A turn dated before the timed one ahead of it follows at once."""
    found, previous = [], None
    for turn in turns:
        at = turn.created_at
        found.append(max((at - previous).total_seconds(), 0) if at and previous else untimed_seconds)
        previous = at or previous
    return found


def requests(sample: Sample) -> set[int]:
    """The turns that a request follows: each of the user's, and the last of a run of tool results."""
    roles = [role_of(turn.message) for turn in sample.turns]
    # A planted fact rides with the turn after it, or it would add a request that was never made.
    planted = {question.evidence[0] for question in sample.questions if question.planted}
    return {
        turn.seq
        for turn, (role, following) in zip(sample.turns, pairwise([*roles, None]), strict=True)
        if role in ("user", "tool") and following != "tool" and turn.seq not in planted
    }
