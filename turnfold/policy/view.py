"""What the model would see: a summary, and the turns that it does not stand in for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from turnfold.formats import FORMATS, READER_VERSION, Message, format_for, format_of, is_plain
from turnfold.memory import added
from turnfold.messages.groups import Group, group
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.steps.corrections import Added, Corrections
from turnfold.steps.facts import Fact, Notes, Withdrawal, load_facts, load_notes
from turnfold.steps.handlers import Position
from turnfold.text.tokens import Counter

SUMMARY_PREFIX = "[Earlier conversation summary]: "
OWN = -1  # in place of a turn's number, for a message that Turnfold wrote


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
    notes_json: str | None = None
    tokens: int = 0
    covered_through: int = 0  # the turns that the text covers
    start_after: int = 0  # earlier turns are not read: they are covered, dropped or held
    read_through: int = 0  # the newest turn that any step has read or changed
    resume: Position | None = None  # set when a piece ended past `covered_through`
    held: Sequence[int] = ()  # pinned turns and their groups
    anchor: int | None = None  # the newest user turn, if the fold went past it
    state_items: Mapping[str, int] = field(default_factory=dict)  # held until another sets the same state
    format: str = "chat"
    reader: int = READER_VERSION  # the oldest that has read turns for this chain of summaries
    changes: Mapping[int, Change] = field(default_factory=dict)
    trimmed_chars: int = 0  # removed by trims that no compression has covered
    number: int = 0
    # These two are the conversation's, and are stored with no summary.
    corrections: Corrections = Corrections()  # noqa: RUF009
    added_text: str = ""  # only a read shows the added facts

    @property
    def facts(self) -> tuple[Fact, ...]:
        return load_facts(self.facts_json, self.notes_json)

    @property
    def notes(self) -> Notes:
        return load_notes(self.notes_json)

    @property
    def withdrawals(self) -> tuple[Withdrawal, ...]:
        """Those that turns have asked for, and those of `forget`."""
        return (*self.notes.withdrawals, *(each.withdrawal for each in self.corrections.forgotten))

    @property
    def added(self) -> list[Added]:
        """Those that no turn has replaced or withdrawn."""
        return added.standing(self.corrections.added, self.notes.retired) if self.corrections.added else []

    @property
    def body(self) -> str | None:
        if self.text is None:
            return None
        return "\n\n".join(filter(None, (self.text, self.facts_text, self.added_text)))

    def message(self, role: str = "system") -> Message:
        return FORMATS[self.format].write(role, f"{SUMMARY_PREFIX}{self.body}")

    def showing(self, added_text: str, count: Counter) -> "Summary":
        """With these added facts, which need a message even where there is no summary."""
        text = self.text or ("" if added_text or self.facts_text else None)
        return replace(self, text=text, added_text=added_text).counted(count)

    def counted(self, count: Counter) -> "Summary":
        return replace(self, tokens=0 if self.text is None else count_message(self.message(), count))


@dataclass(slots=True)
class View:
    summary: Summary
    turns: Sequence[Turn]  # in order, with the summary's changes applied
    last_seq: int
    newest_user: int
    redactions: int = 0
    changed_through: int = 0  # replies up to here may have been made before the last fold or redaction
    requests: Mapping[int, dict[str, Any]] = field(default_factory=dict)  # what replies were made from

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


def with_format(summary: Summary, turns: Sequence[Turn], newest_user: int, count: Counter) -> Summary:
    """The summary, to be written in the format that the turns show."""
    newest = [turn.message for turn in (*turns[-1:], *(turn for turn in turns if turn.seq == newest_user))]
    name = format_for(newest, [turn.message for turn in turns], summary.format).name
    if name == summary.format:
        return summary
    return replace(summary, format=name).counted(count)


def state_of(turn: Turn) -> str | None:
    return None if is_plain(turn.message) else format_of(turn.message).state(turn.message)


def with_state_pinned(turns: Sequence[Turn]) -> list[Turn]:
    return [replace(turn, pinned=True) if state_of(turn) else turn for turn in turns]


def pinned_groups(turns: Sequence[Turn]) -> list[Group]:
    """Groups, with each pin spread over its whole group."""
    return [
        tuple(replace(turn, pinned=True) for turn in members)
        if len(members) > 1 and any(turn.pinned for turn in members)
        else members
        for members in group(turns)
    ]
