"""Walks all conversations in ranges of ids, each small enough for one statement."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Text, bindparam, select

from turnfold.models import conversations
from turnfold.storage.database import Database
from turnfold.storage.queries import Expression, rows

BATCH_CONVERSATIONS = 200
BATCH_TURNS = 50_000  # a batch ends with the conversation that passes this

c = conversations.c
_FIRST, _LAST = bindparam("first", type_=Text), bindparam("last", type_=Text)
_NEXT = select(c.id, c.last_seq).where(c.id >= _FIRST).order_by(c.id).limit(bindparam("size"))


class Batch(NamedTuple):
    """Both ends are included. Together the batches hold every id, also those of no conversation."""

    first: str
    last: str | None


def within(id: Expression) -> Expression:
    """The condition for a query that is run with a batch's fields among its parameters."""
    return (id >= _FIRST) & (_LAST.is_(None) | (id <= _LAST))


def batches(database: Database, size: int = BATCH_CONVERSATIONS) -> Iterator[Batch]:
    first = ""
    while True:
        found = database.run(rows(_NEXT, first=first, size=size + 1))
        taken = turns = 0
        while taken < min(size, len(found)) and turns < BATCH_TURNS:
            turns += found[taken].last_seq
            taken += 1
        if taken == len(found):
            yield Batch(first, None)
            return
        last = found[taken - 1].id
        yield Batch(first, last)
        first = last + "\x01"  # the very next id, since ids compare as bytes and hold no NUL
