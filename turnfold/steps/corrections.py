"""What people have added to a conversation's facts, and had forgotten. It is stored as one JSON array.

    {"kind": "added", "id": ..., "seq": 12, "date": "2026-03-09", "text": ...}
    {"kind": "forgotten", "id": ..., "seq": 3, "through": 12, "digests": [...], "at": ...}

No item names its conversation or quotes a turn, so it can be copied, and a redaction leaves it alone.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from turnfold.errors import InvalidMessage, LimitExceeded
from turnfold.steps.facts import Withdrawal
from turnfold.text.storable import storable

MOST_CHARACTERS, MOST_ADDED, MOST_FORGOTTEN = 500, 50, 2000

_SHAPES = {"id": r"[0-9a-f]{16}", "date": r"\d{4}-\d\d-\d\d", "digests": r"(?:[=!$@][0-9a-f]{6} ?){0,64}"}


class Added(NamedTuple):
    id: str
    seq: int  # the last turn when it was added
    date: str
    text: str  # one line


class Forgotten(NamedTuple):
    id: str
    seq: int  # the turn that stated it, or 0
    through: int  # the last turn when it was forgotten; what the user says later counts again
    digests: tuple[str, ...]  # of its terms, as `memory.digests` makes them
    at: str  # when, in ISO form; a conversation that begins later may say it again

    @property
    def withdrawal(self) -> Withdrawal:
        return Withdrawal(self.through, self.digests, self.seq)


class Corrections(NamedTuple):
    added: tuple[Added, ...] = ()  # oldest first
    forgotten: tuple[Forgotten, ...] = ()


def local_id(seq: int, text: str) -> str:
    """A fact's id within its conversation. `seq` is 0 for an added one."""
    return hashlib.blake2b(f"{seq} {text}".encode("utf-8", "replace"), digest_size=8).hexdigest()


def load_corrections(stored: str | Sequence[dict[str, Any]] | None) -> Corrections:
    items = json.loads(stored) if isinstance(stored, str) else stored
    if not items:
        return Corrections()
    return Corrections(
        tuple(Added(*(item[name] for name in Added._fields)) for item in items if item["kind"] == "added"),
        tuple(
            Forgotten(item["id"], item["seq"], item["through"], tuple(item["digests"]), item["at"])
            for item in items
            if item["kind"] == "forgotten"
        ),
    )


def stored_items(corrections: Corrections) -> list[dict[str, Any]]:
    return [
        *({"kind": "added", **each._asdict()} for each in corrections.added),
        *({"kind": "forgotten", **each._asdict()} for each in corrections.forgotten),
    ]


def check_text(text: object) -> str:
    """As one line, so that it cannot imitate another fact's label."""
    if not isinstance(text, str):
        raise InvalidMessage(f"the fact is of type {type(text).__name__}; pass a string. Nothing was stored.")
    if not (line := " ".join(text.split())):
        raise InvalidMessage("the fact is empty; pass the text to remember. Nothing was stored.")
    if len(line) > MOST_CHARACTERS:
        raise LimitExceeded(
            f"the fact has {len(line):,} characters; the limit is {MOST_CHARACTERS}. "
            "Split it, or append it as a pinned turn. Nothing was stored."
        )
    if storable(line) != line:
        raise InvalidMessage("the fact holds NUL or a lone surrogate; remove it. Nothing was stored.")
    return line


def check_items(items: object) -> Corrections:
    """For an array that comes from outside, such as a file."""
    if not isinstance(items, list):
        raise InvalidMessage("the corrections are not a list; export the conversation again.")
    for place, item in enumerate(items, 1):
        if fault := _fault_of(item):
            raise InvalidMessage(f"correction {place} is damaged: {fault}. Export the conversation again.")
    found = load_corrections(items)
    if len(found.added) > MOST_ADDED or len(found.forgotten) > MOST_FORGOTTEN:
        raise LimitExceeded(
            f"a conversation may have {MOST_ADDED} added facts and {MOST_FORGOTTEN:,} forgotten ones."
        )
    return found


def _fault_of(item: Any) -> str | None:
    if not isinstance(item, dict) or item.get("kind") not in ("added", "forgotten"):
        return 'its "kind" is neither added nor forgotten'
    names = Added._fields if item["kind"] == "added" else Forgotten._fields
    if item.keys() != {"kind", *names}:
        return f"its keys are not kind, {', '.join(names)}"
    return next(
        (f'its "{name}" is not as exported' for name in names if not _is_valid(name, item[name])), None
    )


def _is_valid(name: str, value: Any) -> bool:
    if name in ("seq", "through"):
        return type(value) is int and 0 <= value < 2**31
    if name == "at":
        with suppress(TypeError, ValueError):
            return bool(datetime.fromisoformat(value).tzinfo) and storable(value) == value
        return False
    if name == "text":
        return isinstance(value, str) and check_text(value) == value
    if name == "digests":
        is_list = isinstance(value, list) and all(isinstance(each, str) and each for each in value)
        value = " ".join(value) if is_list else None
    return isinstance(value, str) and bool(re.fullmatch(_SHAPES[name], value, re.ASCII))
