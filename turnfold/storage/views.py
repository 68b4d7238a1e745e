"""Reads what the model would see, in one statement."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy, stored_policy
from turnfold.policy.view import Change, Summary, View, changed, pinned_groups, without_orphans
from turnfold.storage.statement import Program, Statement
from turnfold.storage.turns import to_turns
from turnfold.text.tokens import Counter, count_text


class Read(NamedTuple):
    view: View
    policy: Policy
    due: bool


def read_view(conversation_id: str, count: Counter = count_text) -> Program[Read | None]:
    rows = yield Statement(
        "SELECT * FROM turnfold.read_context(%s)", (conversation_id,), binary=True, hot=True
    )
    if not rows:
        return None
    facts, head = rows[0][3], json.loads(rows[0][5])
    last_seq, newest_user, due, definition, text, facts_text, tokens, through, start_after, *rest = head
    summary = Summary()
    if through is not None:
        held, anchor, anthropic, changes, trimmed_chars, seen_seq = rest
        summary = Summary(
            text=text,
            facts_text=facts_text,
            facts_json=facts,
            tokens=tokens,
            covered_through=through,
            start_after=start_after,
            held=held,
            anchor=anchor,
            anthropic=anthropic,
            changes=to_changes(changes),
            trimmed_chars=trimmed_chars,
            seen_seq=seen_seq,
        )
        if count is not count_text:
            summary = summary.counted(count)

    del rows[0]
    turns: Sequence[Turn] = to_turns(rows, count)
    recent = last_seq - summary.start_after
    has_gaps = recent > 0 and (len(turns) < recent or turns[-recent].seq != summary.start_after + 1)
    if has_gaps:
        turns = _whole_groups(turns, summary.start_after, newest_user, last_seq)
    turns = changed(turns, summary, count)
    if len(turns) < last_seq and "tool" in [row[3] for row in rows]:
        turns = without_orphans(turns)
    return Read(View(summary, turns, last_seq, newest_user), stored_policy(definition), due)


def to_changes(stored: list[list[Any]] | None) -> dict[int, Change]:
    return {seq: Change(how, message, saved) for seq, how, saved, message in stored} if stored else {}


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
