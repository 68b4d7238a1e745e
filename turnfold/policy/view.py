"""What the model would see: a summary, and the turns that it does not stand in for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from turnfold.formats import Message, role_of
from turnfold.formats.base import type_of
from turnfold.messages.groups import Group, group, pair
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.steps.facts import Fact
from turnfold.steps.handlers import Position
from turnfold.text.tokens import Counter

SUMMARY_PREFIX = "[Earlier conversation summary]: "


class Change(NamedTuple):
    """What a trim did to one turn."""

    how: Literal["cleared", "shortened", "dropped"]
    message: Message | None
    saved: int


@dataclass(slots=True)
class Summary:
    """What the folds so far have made of a conversation. Never changed in place."""

    text: str | None = None
    facts_text: str = ""
    facts_json: str = "[]"  # parsed only by the reads that need it
    tokens: int = 0
    covered_through: int = 0  # the turns that the text covers
    start_after: int = 0  # earlier turns are not read: they are covered, dropped or held
    read_through: int = 0  # the newest turn that any step has read or changed
    resume: Position | None = None  # set when a piece ended past `covered_through`
    held: Sequence[int] = ()  # pinned turns and their groups
    anchor: int | None = None  # the newest user turn, if the fold went past it
    anthropic: bool = False
    changes: Mapping[int, Change] = field(default_factory=dict)
    trimmed_chars: int = 0  # removed by trims that no compression has covered
    seen_seq: int = 0  # the last turn when this was stored

    @property
    def facts(self) -> tuple[Fact, ...]:
        return tuple(Fact(**fact) for fact in json.loads(self.facts_json))

    @property
    def body(self) -> str | None:
        if self.text is None:
            return None
        return (
            f"{self.text}\n\n{self.facts_text}"
            if self.text and self.facts_text
            else self.text or self.facts_text
        )

    def message(self, role: str = "system") -> Message:
        return {"role": role, "content": f"{SUMMARY_PREFIX}{self.body}"}

    def counted(self, count: Counter) -> "Summary":
        return replace(self, tokens=0 if self.text is None else count_message(self.message(), count))


@dataclass(slots=True)
class View:
    summary: Summary
    turns: Sequence[Turn]  # in order, with the summary's changes applied
    last_seq: int
    newest_user: int

    @property
    def tokens(self) -> int:
        return self.summary.tokens + sum(turn.tokens for turn in self.turns)


def changed(turns: Sequence[Turn], summary: Summary, count: Counter) -> Sequence[Turn]:
    """Applies the stored trims to original turns."""
    if not summary.changes:
        return turns
    visible = []
    for turn in turns:
        change = summary.changes.get(turn.seq)
        if change is None:
            visible.append(turn)
        elif change.message is not None:
            visible.append(replace(turn, message=change.message, tokens=count_message(change.message, count)))
    return visible


def without_orphans(turns: Sequence[Turn]) -> Sequence[Turn]:
    """Leaves out a late result whose call is no longer in view, which a provider would refuse."""
    if any(type_of(turn.message) == "item_reference" for turn in turns):
        return turns  # any call may be hidden in it
    _, unpaired = pair(turns)
    return [
        turn for index, turn in enumerate(turns) if index not in unpaired or not _names_a_call(turn.message)
    ]


def _names_a_call(message: Message) -> bool:
    # Ollama's results carry no id.
    return role_of(message) == "tool" and not (
        message.get("role") == "tool" and "tool_call_id" not in message
    )


def pinned_groups(turns: Sequence[Turn]) -> list[Group]:
    """Groups, with each pin spread over its whole group."""
    return [
        tuple(replace(turn, pinned=True) for turn in members)
        if len(members) > 1 and any(turn.pinned for turn in members)
        else members
        for members in group(turns)
    ]
