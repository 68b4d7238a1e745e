"""The facts that a read with `scope="user"` takes from the user's other conversations."""

from typing import NamedTuple

from turnfold.assembly.assemble import Draft
from turnfold.context import FromElsewhere
from turnfold.formats import FORMATS, Message
from turnfold.memory import across
from turnfold.messages.tokens import count_message
from turnfold.storage.others import Others

_OF_BUDGET, _OF_RECALL_CAP = 0.2, 0.4  # the most that they take
_MESSAGE_TOKENS = 4


class UserFacts(NamedTuple):
    message: Message
    tokens: int
    sources: list[FromElsewhere]


def user_facts(others: Others, draft: Draft, cap: int | None, *, recalls: bool) -> UserFacts | None:
    room = draft.policy.facts_tokens
    if draft.budget is not None:
        room = min(room, int(draft.budget * _OF_BUDGET), draft.at_stake(None)[1])
    if cap is not None:
        room = min(room, int(cap * _OF_RECALL_CAP) if recalls else cap)
    summary = draft.view.summary
    inputs = (room, summary.facts_text, summary.added_text, tuple(summary.withdrawals))
    if (shown := others.shown.get(inputs)) is None:
        others.shown.clear()
        shown = others.shown[inputs] = _lay_out(others, draft, room)
    text, sources = shown
    if not sources:
        return None
    message = FORMATS[summary.format].write("user", text)
    return UserFacts(message, count_message(message, draft.count), list(sources))


def _lay_out(others: Others, draft: Draft, room: int) -> tuple[str, list[FromElsewhere]]:
    summary = draft.view.summary
    own, withdrawals = (
        summary.facts_text + summary.added_text,
        across.for_other_conversations(summary.withdrawals),
    )
    new = [u for u in others.facts if u.facts[0].text not in own and not across.is_withdrawn(u, withdrawals)]
    units = across.fitting(new, room - _MESSAGE_TOKENS, draft.count)
    while units and draft.count(across.render(units)) > room - _MESSAGE_TOKENS:
        units.pop()
    sources = (FromElsewhere(unit.conversation, fact.seq, "fact") for unit in units for fact in unit.facts)
    return across.render(units), list(dict.fromkeys(sources))
