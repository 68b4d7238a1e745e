"""Makes a context as `context` does, now or at an earlier turn, and keeps what went into it.

Unlike `context`, it leaves no note in the client, so the next reply is not taken to come from this read.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

from turnfold.assembly.assemble import Draft
from turnfold.assembly.division import Division
from turnfold.context import Context
from turnfold.errors import UnknownConversation
from turnfold.formats import format_of, links, role_of
from turnfold.memory.withdrawal import without_withdrawn
from turnfold.messages.checks import MAX_SEQ, check_query
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.operations import Operations, Program, T
from turnfold.operations.recalling import recall, recall_again
from turnfold.policy.engine import StepResources
from turnfold.policy.listing import Listed, listed
from turnfold.policy.view import View
from turnfold.storage import past
from turnfold.storage.corrections import folded_facts
from turnfold.storage.statement import Work
from turnfold.storage.views import Read, read_view
from turnfold.text.tokens import Counter


class Reading(NamedTuple):
    at_seq: int | None = None  # None is now
    max_tokens: int | None = None
    query: str | None = None
    recall_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Replay:
    key: str
    reading: Reading
    read: Read
    has_redacted: bool
    summary_is_later: bool
    unfitted: View  # what would be sent with no budget
    draft: Draft
    context: Context


def replay(operations: Operations, id: str, reading: Reading) -> Program[Replay]:
    key, count = operations.key(id), operations.count
    found: past.Past | None
    if reading.at_seq is not None:
        found = yield from past.read_at(key, reading.at_seq, count)
        if found:
            found = found._replace(read=found.read._replace(view=_without_forgotten(found.read.view, count)))
    else:
        read = yield from read_view(key, count, fits=True, max_tokens=reading.max_tokens)
        if read and read.held_back and _draft(read, reading, count).is_over_budget:
            read = yield from read_view(key, count, newest=True, fits=True, max_tokens=reading.max_tokens)
        found = past.Past(read) if read else None
    if found is None:
        raise unknown_conversation()
    return (yield from _assemble(operations, key, reading, found))


def with_query(operations: Operations, made: Replay, query: str) -> Program[Replay]:
    found = past.Past(made.read, made.has_redacted, made.summary_is_later)
    return _assemble(operations, made.key, made.reading._replace(query=query), found)


def facts_of(made: Replay) -> Program[list[Listed]]:
    """As far as they were known at that turn."""
    view, folded = made.read.view, (yield from folded_facts(made.key))
    if made.reading.at_seq is not None:
        covered = view.summary.covered_through
        folded = [
            replace(fact, replaced_by=None) if (fact.replaced_by or 0) > covered else fact
            for fact in folded
            if fact.seq <= covered
        ]
    return (yield from computed(partial(listed, view, made.draft.view, folded, made.read.policy)))


def computed(compute: Callable[[], T]) -> Program[T]:
    [(result,)] = yield Work(compute)
    return cast(T, result)


def unknown_conversation() -> UnknownConversation:
    return UnknownConversation(
        "this key's tenant has no conversation with that id. Check the id and the key."
    )


def _draft(read: Read, reading: Reading, count: Counter) -> Draft:
    budget = read.policy.max_tokens if reading.max_tokens is None else reading.max_tokens
    return Draft(read.view, read.policy, budget, count)


def _assemble(operations: Operations, key: str, reading: Reading, found: past.Past) -> Program[Replay]:
    read, settings = found.read, operations.settings
    draft = _draft(read, reading, operations.count)
    unfitted, resources = (
        draft.view,
        StepResources(count=operations.count, step_seconds=settings.step_seconds),
    )

    def fit(division: Division | None) -> Program[None]:
        return computed(partial(draft.fit, resources, division))

    matching = None
    if draft.recalled_before is None or not (yield from recall_again(key, draft)):
        if reading.query:
            # Turns are indexed as they are folded.
            indexed = MAX_SEQ if reading.at_seq is None else read.view.summary.read_through
            query = check_query(reading.query, settings)
            matching = yield from recall(
                key, query, draft, reading.recall_tokens, operations.encoder, fit, indexed
            )
        else:
            yield from fit(None)
    context = draft.finish(due=read.due)
    if matching:
        context.report.matched_by, context.report.encoder_note = matching.by, matching.note
    return Replay(key, reading, read, found.has_redacted, found.summary_is_later, unfitted, draft, context)


def _without_forgotten(view: View, count: Counter) -> View:
    """`forget` has rewritten every summary, but back then the fact may have been among the recent turns."""
    since = [each.withdrawal for each in view.summary.corrections.forgotten if each.through >= view.last_seq]

    def cleaned(turn: Turn) -> Turn:
        def rewrite(text: str) -> str:
            return without_withdrawn(turn.seq, text, since) or "[forgotten]"

        format, text = format_of(turn.message), plain_text(turn.message)
        if without_withdrawn(turn.seq, text, since) == text:
            return turn
        if not (linked := links(turn.message)):
            message = format.write(role_of(turn.message), rewrite(text))
        elif any(is_call for is_call, _ in linked):
            message = format.redacted(turn.message)
        else:
            message = format.with_results(turn.message, rewrite)
        return replace(turn, message=message, tokens=count_message(message, count))

    return replace(view, turns=list(map(cleaned, view.turns))) if since else view
