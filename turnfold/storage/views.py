"""Reads what the model would see, in one statement."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from turnfold.formats import FORMATS
from turnfold.memory import added
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy, stored_policy
from turnfold.policy.view import Change, Summary, View, changed, pinned_groups
from turnfold.steps.corrections import load_corrections
from turnfold.steps.facts import Withdrawal
from turnfold.steps.handlers import Position
from turnfold.storage.statement import Program, Rows, Statement
from turnfold.storage.turns import to_turns
from turnfold.text.tokens import Counter, count_text

# The first row's head comes in place of a message, and its facts in place of a request.
_COLUMNS = "seq, tokens, pinned, at, coalesce(message, head), utc_offset, coalesce(request, facts)"
# Each parameter and column costs the driver time, so the flags are part of the text.
_READS = {
    (newest, fits): f"SELECT {_COLUMNS} FROM turnfold.read_view(%s, {newest}, {fits}, %s)"
    for newest in (False, True)
    for fits in (False, True)
}
_NOTES = """
SELECT s.notes, c.corrections::text FROM turnfold.conversations c
LEFT JOIN turnfold.summaries s ON s.conversation_id = c.id AND s.number = c.summary WHERE c.id = %s
"""


class Read(NamedTuple):
    view: View
    policy: Policy
    due: bool
    held_back: bool  # a newer summary waits for the end of a tool exchange


def read_view(
    conversation_id: str,
    count: Counter = count_text,
    *,
    newest: bool = False,
    fits: bool = False,
    max_tokens: int | None = None,
) -> Program[Read | None]:
    """In a tool exchange with thinking it may give the summary from before a fold, unless `newest`.

    A caller that `fits` the view to `max_tokens`, or to the policy's, is spared large turns beyond that.
    """
    rows = yield Statement(_READS[newest, fits], (conversation_id, max_tokens), binary=True, hot=True)
    return to_read(rows, count) if rows else None


def to_read(rows: Rows, count: Counter) -> Read:
    *_, head, _, facts = rows.pop(0)
    head = json.loads(head)
    summary = to_summary(head, facts) if head["number"] else Summary()
    if head.get("corrections"):
        summary = replace(summary, corrections=load_corrections(head["corrections"]))
        summary = summary.showing(added.render(summary.added), count)
    elif count is not count_text:
        summary = summary.counted(count)
    last_seq, newest_user = head["last_seq"], head["last_user_seq"]
    turns: Sequence[Turn] = to_turns(rows, count)
    recent = last_seq - summary.start_after
    has_gaps = recent > 0 and (len(turns) < recent or turns[-recent].seq != summary.start_after + 1)
    if has_gaps:
        turns = _whole_groups(turns, summary.start_after, newest_user, last_seq)
    requests = {seq: json.loads(request) for seq, _, _, _, _, _, request in rows if request}
    turns = changed(turns, summary, count)
    view = View(summary, turns, last_seq, newest_user, head["redactions"], head["changed_through"], requests)
    return Read(view, stored_policy(head["policy"]), head["due"], head["held_back"])


def read_withdrawals(conversation_id: str) -> Program[tuple[Withdrawal, ...]]:
    rows = yield Statement(_NOTES, (conversation_id,))
    notes, corrections = rows[0] if rows else (None, None)
    return Summary(notes_json=notes, corrections=load_corrections(corrections)).withdrawals


def to_summary(row: dict[str, Any], facts_json: str) -> Summary:
    """`row` has a stored summary's columns by name. Those that only a fold needs may be missing."""
    format = row["format"]
    return Summary(
        text=row["text"],
        facts_text=row["facts_text"],
        facts_json=facts_json,
        notes_json=row["notes"],
        tokens=row["tokens"],
        covered_through=row["through"],
        start_after=row["start_after"],
        read_through=row.get("reach", 0),
        resume=Position(row["resume_seq"], row["resume_offset"]) if row.get("resume_seq") else None,
        held=row["held"],
        anchor=row["anchor"],
        state_items=row.get("state_items") or {},
        # It is unset, or unknown here, if another release stored the summary.
        format=format if format in FORMATS else "anthropic" if row["anthropic"] else "chat",
        reader=row.get("reader") or 1,
        changes={seq: Change(how, message, saved) for seq, how, saved, message in row["changes"] or ()},
        trimmed_chars=row["trimmed_chars"],
        number=row["number"],
    )


def _whole_groups(turns: Sequence[Turn], start_after: int, newest_user: int, last_seq: int) -> list[Turn]:
    """A long backlog is read in runs. A group at the edge of a run may lack its other half."""
    kept = [turn for turn in turns if turn.seq <= start_after]
    for _, numbered in groupby(enumerate(turns[len(kept) :]), key=lambda item: item[1].seq - item[0]):
        groups = pinned_groups([turn for _, turn in numbered])
        oldest, newest = groups[0][0].seq == start_after + 1, groups[-1][-1].seq == last_seq
        for index, members in enumerate(groups):
            inside = (oldest and index < len(groups) - 1) or (newest and index > 0)
            if inside or any(turn.pinned or turn.seq in (newest_user, last_seq) for turn in members):
                kept.extend(members)
    return kept
