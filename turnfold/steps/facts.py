"""A fact is a statement kept word for word, with who made it and when."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, fields

KINDS = ("name", "constraint", "decision", "goal", "value", "personal", "other")


@dataclass(frozen=True, slots=True)
class Fact:
    """A stored format: every field is a plain JSON value, and (seq, text) identifies a fact."""

    text: str  # the source sentence, word for word
    seq: int  # the turn that states it
    speaker: str  # the participant's name where the message gives one, else the role
    date: str | None = None  # the turn's day, as YYYY-MM-DD
    kind: str = "other"  # one of KINDS
    replaced_by: int | None = None  # the turn that replaced it
    role: str = "user"  # user or assistant
    weight: int = 0  # 1 to 9: when the cap is full, heavier facts stay


_FIELDS = [field.name for field in fields(Fact)]


def facts_json(facts: Iterable[Fact]) -> str:
    """Not through `asdict`, whose deep copies took a twelfth of a fold's CPU time."""
    return json.dumps([{name: getattr(fact, name) for name in _FIELDS} for fact in facts])


@dataclass(frozen=True, slots=True)
class Claim:
    """What a model proposed as a fact. It counts only if a turn is found to say it."""

    text: str
    seq: int | None = None  # where the model says it read this
    kind: str = "other"
    replaces: int | None = None  # the turn of a carried fact that the model says this replaces
