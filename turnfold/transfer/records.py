"""What the readers take and give."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

from turnfold.errors import InvalidFile
from turnfold.formats import Message

EXPORT = "Turnfold export"
MAX_NOTES = 50  # a file chooses the names in some notes
REASONING = "The model's reasoning was left out"

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """Answers to the questions that a file can leave open."""

    id: str | None = None  # for messages that name no conversation; the default is the file's name
    prefix: str = ""
    encoding: str | None = None
    date_order: DateOrder | None = None
    timezone: str | None = None
    order: Literal["file", "time"] | None = None
    escapes: bool | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # field -> the file's name for it
    roles: Mapping[str, str] = field(default_factory=dict)  # the file's word -> role


class Entry(NamedTuple):
    """A message as a reader found it, before its conversation is put in order."""

    message: Message
    time: Any = None  # as the file spells it
    position: float | None = None  # its stated place in the conversation
    row_id: int | str | None = None
    marks: dict[str, Any] | None = None  # the fields of a SourceTurn from `pinned` on
    node: str | None = None  # the id by which other messages name it as their parent
    parent: str | None = None


class Session(NamedTuple):
    """A conversation of an agent's log, with the line of each message."""

    id: Any
    entries: list[tuple[int, Entry]]


@dataclass(frozen=True, slots=True)
class SourceTurn:
    seq: int
    message: Message
    created_at: datetime | None
    line: int
    pinned: bool = False
    redacted: bool = False
    key: Any = None
    id: str | None = None
    metadata: Any = None


@dataclass(frozen=True, slots=True)
class Conversation:
    """`turns` streams from disk: read it once, before the file is closed."""

    id: str
    turns: Iterator[SourceTurn]
    size: int
    source: str
    line: int
    policy: str | None = None
    tenant: str | None = None  # as a line of an export names it
    started: datetime | None = None
    # Unchecked: an export's fields, or as `label` the title that another product gave it.
    details: Mapping[str, Any] = field(default_factory=dict)


class Unreadable(Exception):
    """A cause that still lacks its place. Whoever knows the line raises `broken` from it."""


def broken(source: str, line: int, cause: object) -> InvalidFile:
    return InvalidFile(f"{source}, line {line}: {cause}")


def note_record(notes: Counter[str], kind: object, count: int = 1) -> None:
    note = f"Records of type {shown(kind)} are not messages and were left out"
    if note not in notes and len(notes) >= MAX_NOTES:
        note = "Records of other types are not messages and were left out"
    notes[note] += count


def as_uuid(value: object) -> str | None:
    try:
        return str(UUID(value)) if isinstance(value, str) else None
    except ValueError:
        return None


def shown(value: object) -> str:
    """A short and inert form of a value, for an error."""
    text = repr(value)
    return text if len(text) <= 48 else text[:45] + "..."
