"""A fact is a statement kept word for word, with who made it and when."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

KINDS = ("name", "constraint", "decision", "goal", "value", "personal", "other")

FactKey = tuple[int, str]
Status = Literal["lasting", "one_off", "withdrawn"]


@dataclass(frozen=True, slots=True)
class Fact:
    text: str  # the source sentence, word for word, after any lead-in, question or frame that it needs
    seq: int  # the turn that states it
    speaker: str  # the participant's name where the message gives one, else the role
    date: str | None = None  # the turn's day, as YYYY-MM-DD
    kind: str = "other"  # one of KINDS
    replaced_by: int | None = None  # the turn that replaced it
    role: str = "user"  # user, assistant or tool
    weight: float = 0  # up to 9: when the cap is full, heavier facts stay; at 0 it is only a follow-up
    follow_ups: tuple[FactKey, ...] = ()  # later facts that may change it, so it is not shown without them

    @property
    def key(self) -> FactKey:
        return self.seq, self.text


@dataclass(frozen=True, slots=True)
class Claim:
    """What a model says of a statement. It counts only if a turn or a known fact is found to make it."""

    text: str
    seq: int | None = None  # where the model says it read this
    kind: str = "other"
    replaces: int | None = None  # the turn of a carried fact that the model says this replaces
    status: Status = "lasting"


class Withdrawal(NamedTuple):
    """Something that the user asked to have forgotten."""

    seq: int  # the turn that asked
    terms: tuple[str, ...]  # or their digests, if it came from `forget`
    stated_in: int = 0  # a turn that stated it, if one is known
    spares_protected: bool = False  # its terms are from a sentence that was not protected itself


class Retired(NamedTuple):
    """An added fact that a later turn has replaced or withdrawn."""

    id: str
    seq: int  # that turn
    is_withdrawn: bool


class Notes(NamedTuple):
    """What one fold leaves to the next, besides its facts."""

    withdrawals: tuple[Withdrawal, ...] = ()
    last_said: tuple[Withdrawal, ...] = ()  # what "forget that" in the next turn would withdraw
    open_frame: str = ""  # such as "Let's play a game.", if the last user turn ended with it
    model_judges: bool = False
    secrets: tuple[str, ...] = ()  # short digests of the newest, by which to know them when they are repeated
    retired: tuple[Retired, ...] = ()
    forgotten: int = 0  # how many forgotten facts were left out of the turns that the step read


# Release 1 refuses a stored fact with any other field, so follow-ups are stored with the notes.
_STORED = [field.name for field in fields(Fact) if field.name != "follow_ups"]


def facts_json(facts: Iterable[Fact]) -> str:
    """Not through `asdict`, whose deep copies took a twelfth of a fold's CPU time."""
    return json.dumps([{name: getattr(fact, name) for name in _STORED} for fact in facts])


def notes_json(notes: Notes, facts: Sequence[Fact]) -> str:
    places = {fact.key: at for at, fact in enumerate(facts)}
    follow_ups = [
        [at, *(places[key] for key in fact.follow_ups if key in places)]
        for at, fact in enumerate(facts)
        if fact.follow_ups
    ]
    stored = {**notes._asdict(), "follow_ups": follow_ups}
    return json.dumps({name: value for name, value in stored.items() if value}, separators=(",", ":"))


def load_facts(facts: str, notes: str | None) -> tuple[Fact, ...]:
    rows = json.loads(facts)
    for at, *later in json.loads(notes or "{}").get("follow_ups", ()):
        rows[at]["follow_ups"] = tuple((rows[place]["seq"], rows[place]["text"]) for place in later)
    return tuple(Fact(**row) for row in rows)


def load_notes(notes: str | None) -> Notes:
    stored = json.loads(notes or "{}")
    withdrawals, last_said = (
        tuple(Withdrawal(seq, tuple(terms), *rest) for seq, terms, *rest in stored.get(name, ()))
        for name in ("withdrawals", "last_said")
    )
    frame, secrets = stored.get("open_frame", ""), tuple(stored.get("secrets", ()))
    retired = tuple(Retired(*each) for each in stored.get("retired", ()))
    model_judges, forgotten = stored.get("model_judges", False), stored.get("forgotten", 0)
    return Notes(withdrawals, last_said, frame, model_judges, secrets, retired, forgotten)
