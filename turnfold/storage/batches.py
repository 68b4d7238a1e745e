"""Walks all conversations in ranges of ids, each small enough for one statement."""

from collections.abc import Iterator
from typing import NamedTuple

from turnfold.storage.database import Database
from turnfold.storage.statement import fetch

BATCH_CONVERSATIONS = 200
BATCH_TURNS = 50_000  # a batch ends with the conversation that passes this

_NEXT = "SELECT id, last_seq FROM turnfold.conversations WHERE id >= %s ORDER BY id LIMIT %s"


class Batch(NamedTuple):
    """Both ends are included. Together the batches hold every id, also those of no conversation."""

    first: str
    last: str | None


def within(column: str) -> str:
    """The condition for a statement that has a batch's fields among its parameters."""
    return f"{column} >= %(first)s AND (%(last)s::text IS NULL OR {column} <= %(last)s)"


def batches(database: Database, size: int = BATCH_CONVERSATIONS) -> Iterator[Batch]:
    first = ""
    while True:
        rows = database.run(fetch(_NEXT, (first, size + 1)))
        taken = turns = 0
        while taken < min(size, len(rows)) and turns < BATCH_TURNS:
            turns += rows[taken][1]
            taken += 1
        if taken == len(rows):
            yield Batch(first, None)
            return
        last = rows[taken - 1][0]
        yield Batch(first, last)
        first = last + "\x01"  # the very next id, since ids compare as bytes and hold no NUL
