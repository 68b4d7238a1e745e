"""Walks all conversations in ranges of ids, each small enough for one statement."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Text, and_, bindparam, or_, select, true

from turnfold.models import conversations
from turnfold.storage.database import Database
from turnfold.storage.queries import Expression, rows
from turnfold.tenants import Tenant

BATCH_CONVERSATIONS = 200
BATCH_TURNS = 50_000  # a batch ends with the conversation that passes this

c = conversations.c
_FIRST, _LAST = bindparam("first", type_=Text), bindparam("last", type_=Text)


class Batch(NamedTuple):
    """Both ends are included. Together the batches hold every id, also those of no conversation."""

    first: str
    last: str | None


def within(id: Expression) -> Expression:
    """The condition for a query that is run with a batch's fields among its parameters."""
    return (id >= _FIRST) & (_LAST.is_(None) | (id <= _LAST))


def of_tenant(key: Expression, tenant: Tenant | None) -> Expression:
    """A condition that an index on the key can serve. None is every tenant."""
    if tenant is None:
        return true()
    return or_(
        *(and_(key >= first, true() if end is None else key < end) for first, end in tenant.key_ranges())
    )


_NEXT = select(c.id, c.last_seq).where(within(c.id)).order_by(c.id).limit(bindparam("size"))


def batches(
    database: Database, size: int = BATCH_CONVERSATIONS, *, tenant: Tenant | None = None
) -> Iterator[Batch]:
    """Of one tenant, or of all."""
    for first, end in [("", None)] if tenant is None else tenant.key_ranges():
        yield from _batches(database, size, first, end and _last_before(end))


def _last_before(end: str) -> str:
    """Only an id that begins with a thousand of the last code point could lie between the two."""
    return end[:-1] + chr(ord(end[-1]) - 1) + chr(sys.maxunicode) * 1000


def _batches(database: Database, size: int, first: str, final: str | None) -> Iterator[Batch]:
    while True:
        found = database.run(rows(_NEXT, first=first, last=final, size=size + 1))
        taken = turns = 0
        while taken < min(size, len(found)) and turns < BATCH_TURNS:
            turns += found[taken].last_seq
            taken += 1
        if taken == len(found):
            yield Batch(first, final)
            return
        last = found[taken - 1].id
        yield Batch(first, last)
        first = last + "\x01"  # the very next id, since ids compare as bytes and hold no NUL
