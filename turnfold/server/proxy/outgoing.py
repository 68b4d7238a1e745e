"""The messages that go upstream: the conversation's context, with the request's own system messages."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from turnfold.assembly import strict
from turnfold.assembly.assemble import assemble
from turnfold.context import Context
from turnfold.errors import BudgetExceeded, ConversationChanged
from turnfold.formats import CHAT, Message, role_of
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.operations import Operations
from turnfold.policy.definition import Policy
from turnfold.policy.engine import StepResources
from turnfold.policy.view import Summary, View
from turnfold.server.proxy.history import History, short_digest
from turnfold.server.proxy.options import MAX_TOKENS, Options
from turnfold.storage.digests import Position
from turnfold.storage.statement import Program, Work
from turnfold.tenants import name_in
from turnfold.text.tokens import Counter


class Outgoing(NamedTuple):
    messages: list[Message]
    left_out: int  # turns that are neither among them nor summarized


def compacted(
    operations: Operations, end: Position, history: History, policy: Policy, options: Options
) -> Program[Outgoing]:
    """`end` is the history's last turn. Raises ConversationChanged if the conversation ends elsewhere."""
    count, offset = operations.count, end.seq - len(history)
    room = _room(history, policy, options, count)
    query = _question(history)[: operations.settings.max_query_length] if options.recalls else None
    id = name_in(end.conversation)
    context = yield from operations.context(id, room, query, options.recall_tokens, options.scope)
    if context.report.last_seq != end.seq:
        raise ConversationChanged("another writer came between the request's turns and its context.")
    _restore_resent(context, history, offset, room, count)
    return Outgoing(_with_prompt(context, history, offset, policy, count), len(context.report.left_out))


def window(
    operations: Operations, messages: Sequence[Message], history: History, policy: Policy, options: Options
) -> Program[Outgoing]:
    """The same for these messages alone, with nothing that is stored."""
    count = operations.count

    def fit() -> Outgoing:
        turns = [Turn(seq, each, None, count_message(each, count)) for seq, each in enumerate(messages, 1)]
        newest_user = max((turn.seq for turn in turns if role_of(turn.message) == "user"), default=0)
        view = View(Summary(), turns, len(turns), newest_user)
        resources = StepResources(count=count, step_seconds=operations.settings.step_seconds)
        context = assemble(view, policy, _room(history, policy, options, count), resources)
        return Outgoing(_with_prompt(context, history, 0, policy, count), len(context.report.left_out))

    [(fitted,)] = yield Work(fit)
    return Outgoing(*fitted)


def with_prompt_counted(
    error: BudgetExceeded, history: History, policy: Policy, options: Options, count: Counter
) -> BudgetExceeded:
    budget, prompt = options.max_tokens or policy.max_tokens or 0, _prompt_tokens(history, count)
    return BudgetExceeded(
        f"the request needs {error.needed + prompt:,} tokens, {prompt:,} of them for its system messages, "
        f"and the budget is {budget:,}. Raise {MAX_TOKENS}, or shorten the prompt or the newest message.",
        budget,
        error.needed + prompt,
        error.protected + prompt,
    )


def _room(history: History, policy: Policy, options: Options, count: Counter) -> int | None:
    """What the system messages leave of the budget."""
    budget = options.max_tokens or policy.max_tokens
    return budget and max(1, budget - _prompt_tokens(history, count))


def _prompt_tokens(history: History, count: Counter) -> int:
    return sum(count_message(message, count) for _, message in history.prompt)


def _question(history: History) -> str:
    return next((plain_text(turn) for turn in reversed(history.turns) if role_of(turn) == "user"), "")


def _restore_resent(
    context: Context, history: History, offset: int, room: int | None, count: Counter
) -> None:
    """Gives each whole turn the form that the client sent, reasoning and all, if that fits."""
    report = context.report
    changed = {*report.cleared, *report.shortened, *report.merged}
    for index, seq in reversed(list(enumerate(report.seqs))):
        if seq is None or seq <= offset or seq in changed:
            continue
        resent, stored = history.turns[seq - offset - 1], context.messages[index]
        # The digests differ for a redacted turn.
        if resent == stored or short_digest(stored) != history.digests[seq - offset - 1]:
            continue
        growth = 0 if room is None else count_message(resent, count) - count_message(stored, count)
        if room is None or context.tokens + growth <= room:
            context.messages[index] = resent
            context.tokens += growth


def _with_prompt(
    context: Context, history: History, offset: int, policy: Policy, count: Counter
) -> list[Message]:
    """A system message keeps its place while the turn after it is there. Otherwise it goes first."""
    if not history.prompt:
        return context.messages
    turns = list(zip(context.report.seqs, context.messages, strict=True))
    if history.prompt[0][0] == 0:
        # The request's prompt takes the place of one that was stored by other means.
        stored = takewhile(lambda turn: turn[0] is not None and role_of(turn[1]) == "system", turns)
        gone = {
            seq for seq, message in stored if seq not in context.report.merged or not _has_summary(message)
        }
        turns = [turn for turn in turns if turn[0] not in gone]
    present = {seq for seq, _ in turns}
    first: list[Message] = []
    last: list[Message] = []
    before: dict[int | None, list[Message]] = {}
    for place, message in history.prompt:
        if place == len(history):
            last.append(message)
        elif place and offset + place + 1 in present:
            before.setdefault(offset + place + 1, []).append(message)
        else:
            first.append(message)
    messages = [*first, *[each for seq, turn in turns for each in (*before.get(seq, ()), turn)], *last]
    if policy.layout != "strict":
        return messages
    numbered = [Turn(number, message) for number, message in enumerate(messages, 1)]
    return [turn.message for turn in strict.merge(numbered, CHAT, count).turns]


def _has_summary(message: Message) -> bool:
    return strict.split_summary(message) is not None
