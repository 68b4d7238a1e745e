"""Runs the engine on a list of messages."""

from tests.support.validity import is_user_turn
from turnfold import Turn, count_message
from turnfold.policy.due import Unfolded
from turnfold.policy.engine import StepResources, reduce
from turnfold.policy.fold import Backlog, plan
from turnfold.policy.view import Summary, View


def view_of(messages):
    turns = [
        Turn(seq, message, None, count_message(message), seq == 1 and message.get("role") == "system")
        for seq, message in enumerate(messages, 1)
    ]
    newest_user = max((turn.seq for turn in turns if is_user_turn(turn.message)), default=0)
    return View(Summary(), turns, len(turns), newest_user)


def planned(messages, policy):
    view = view_of(messages)
    return plan(
        Backlog(
            policy,
            view.summary,
            view.turns,
            view.last_seq,
            view.newest_user,
            Unfolded(view.last_seq, view.tokens),
        )
    )


def fold(messages, policy, quota=8, model=None, **resources):
    return reduce(*planned(messages, policy), StepResources(model, quota, **resources))
