"""The same fold in this process, on a plain list, with no database."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from turnfold.assembly.assemble import assemble
from turnfold.assembly.strict import split_summary
from turnfold.errors import InvalidMessage
from turnfold.formats import Message, format_of, role_of
from turnfold.memory.readback import newest_quoted, split_facts
from turnfold.messages.checks import check_message, check_number
from turnfold.messages.tokens import count_message, counter
from turnfold.messages.turn import Turn
from turnfold.plugins import load_plugins
from turnfold.policy.definition import Policy
from turnfold.policy.due import Unfolded
from turnfold.policy.engine import StepResources
from turnfold.policy.fold import Attempts, Backlog, conclude, plan
from turnfold.policy.view import Summary, View, changed, state_of
from turnfold.settings import Settings
from turnfold.steps.facts import Notes, facts_json, notes_json
from turnfold.steps.model import Model
from turnfold.summarizers.configured import configured_endpoint
from turnfold.summarizers.narrowing import Narrowed
from turnfold.text.tokens import Counter, count_text

# An endpoint learns what its server accepts, and keeps its connections.
_endpoint = lru_cache(maxsize=8)(configured_endpoint)


def compact_history(
    messages: Sequence[Any],
    threshold: int | None = None,
    keep: int | None = None,
    *,
    summary_tokens: int | None = None,
    max_tokens: int | None = None,
    policy: Policy | None = None,
    model: str | None = None,
    client: Any = None,
    count_tokens: Counter | None = None,
) -> list[Any]:
    """Returns a new list: past `threshold` (20) messages, a summary and the last `keep` (10).

    The result can be appended to and passed in again. `model` is a name or "local", and `client` an
    `openai.OpenAI`; both default to the settings. This waits for the model, and raises if that fails.
    """
    if not isinstance(messages, list | tuple):
        raise InvalidMessage(f"messages is of type {type(messages).__name__}; pass a list.")
    settings = Settings.load(model=model)
    load_plugins(settings.plugins)
    given: dict[str, Any] = {"threshold": threshold, "keep": keep, "summary_tokens": summary_tokens}
    policy = replace(
        policy or Policy(), **{name: value for name, value in given.items() if value is not None}
    )
    policy.check_registered()
    checked = [
        check_message(m, settings, f"message {n} of {len(messages)}") for n, m in enumerate(messages, 1)
    ]
    summary, turns = _read(checked, counter(settings), policy.layout == "strict")
    newest_user = max((turn.seq for turn in turns if role_of(turn.message) == "user"), default=0)
    last_seq = turns[-1].seq if turns else summary.covered_through

    def backlog(policy: Policy) -> Backlog:
        unfolded = [turn for turn in turns if turn.seq > summary.start_after]
        tokens = sum(turn.tokens for turn in changed(unfolded, summary, count_text) if not turn.pinned)
        return Backlog(policy, summary, unfolded, last_seq, newest_user, Unfolded(len(unfolded), tokens))

    folds = more = backlog(policy).unfolded.is_due(policy)
    narrowed: Narrowed | None = None
    while more:
        endpoint = _endpoint(settings, client) if policy.calls_a_model else None
        if endpoint:
            narrowed = Narrowed(
                endpoint, summary.text, settings.call_seconds, narrowed.limit if narrowed else None
            )
        summary, more = _fold(
            backlog(policy if endpoint else policy.with_local_summarizer()), narrowed, settings
        )

    count, held = counter(settings, count_tokens), set(summary.held)
    kept = [
        replace(turn, tokens=count_message(turn.message, count), pinned=turn.pinned or turn.seq in held)
        for turn in turns
        if turn.seq > summary.start_after or turn.seq in held or turn.seq == summary.anchor
    ]
    view = View(
        summary.counted(count),
        changed(kept, summary, count),
        last_seq,
        newest_user,
        0,
        last_seq if folds else 0,
    )
    budget = policy.max_tokens if max_tokens is None else check_number(max_tokens, "max_tokens")
    return assemble(
        view, policy, budget, StepResources(count=count, step_seconds=settings.step_seconds)
    ).messages


def _fold(backlog: Backlog, model: Model | None, settings: Settings) -> tuple[Summary, bool]:
    planned = plan(backlog)
    if planned is None:
        return backlog.summary, False
    resources = StepResources(
        model, backlog.policy.max_calls_per_fold, count_text, settings.step_seconds, settings.call_seconds
    )
    reduction = Attempts(most_refused=4).reduce(*planned, lambda: resources)
    folded = conclude(backlog, planned[1], reduction)
    if folded is None:
        return backlog.summary, False
    return folded.summary, folded.more


def _read(messages: list[Message], count: Counter, strict: bool) -> tuple[Summary, list[Turn]]:
    """Numbers the turns, and takes back the summary that an earlier call wrote."""
    summary, seq, leading = Summary(), 0, True
    turns: list[Turn] = []
    opens_with_user = any(format_of(message).opens_with_user for message in messages)
    for given in messages:
        role, rest = role_of(given), [given]
        # A user could type the prefix, so that role counts only where a summary may have it.
        may_be_summary = role == "system" or (role == "user" and (leading or opens_with_user))
        if (
            may_be_summary
            and summary.text is None
            and (found := split_summary(given))
            and (strict or not found[0])
        ):
            before, body, rest = found
            turns += [
                Turn(seq := seq + 1, message, None, count_message(message, count)) for message in before
            ]
            text, facts_text, facts = split_facts(body)
            # New turns must number after the facts, since a later fact replaces an earlier one.
            seq = max(seq + 1, newest_quoted(body))
            summary = Summary(
                text=text,
                facts_text=facts_text,
                facts_json=facts_json(facts),
                notes_json=notes_json(Notes(), facts),
                covered_through=seq,
                start_after=seq,
                read_through=seq,
                held=[turn.seq for turn in turns],
                state_items={name: turn.seq for turn in turns if (name := state_of(turn))},
                format="anthropic" if role == "user" else "chat",
            )
            leading = False
            turns = [replace(turn, pinned=True) for turn in turns]
        for message in rest:
            seq += 1
            turn = Turn(seq, message, None, count_message(message, count), leading and role == "system")
            leading = leading and (turn.pinned or state_of(turn) is not None)
            turns.append(turn)
    return summary, turns
