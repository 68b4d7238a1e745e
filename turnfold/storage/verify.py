"""Checks the invariants, a batch at a time.

A batch is checked on one snapshot: writers cause no false alarm, and wait for nothing.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import psycopg
from sqlalchemy import func, literal, select, union_all

from turnfold.errors import InvalidMessage, StorageUnavailable
from turnfold.settings import Settings
from turnfold.steps.corrections import check_items
from turnfold.storage.batches import Batch
from turnfold.storage.connecting import own_connection
from turnfold.storage.index_check import index_faults
from turnfold.storage.invariants import CHECKS, CONVERSATIONS, SUMMARIES, TURNS
from turnfold.storage.outdated import unread_turns
from turnfold.storage.queries import as_records, count_of, one, rows, run_on

_PATIENCE = 40  # times the usual deadline: one conversation may have millions of turns

# One line for each rule and conversation, however many rows break it.
_FAULTS = union_all(
    *(
        select(
            broken.c.id.label("conversation"),
            literal(check).label("check"),
            func.min(broken.c.detail).label("detail"),
            func.count().label("rows"),
        ).group_by(broken.c.id)
        for check, queries in CHECKS.items()
        for broken in (query.subquery() for query in queries)
    )
).subquery()
_VERIFY = select(
    count_of(CONVERSATIONS).label("conversations"),
    count_of(TURNS).label("turns"),
    count_of(SUMMARIES).label("summaries"),
    as_records(select(_FAULTS).order_by(_FAULTS.c.conversation, _FAULTS.c.check)).label("faults"),
)
_CORRECTIONS = select(*CONVERSATIONS.c["id", "corrections"]).where(CONVERSATIONS.c.corrections.is_not(None))


class Fault(NamedTuple):
    conversation: str  # a key
    check: str
    detail: str
    rows: int


class Verified(NamedTuple):
    batch: Batch
    conversations: int
    turns: int
    summaries: int
    faults: list[Fault]


def verify(settings: Settings, batches: Iterable[Batch]) -> Iterator[Verified]:
    with own_connection(settings) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        seconds = settings.statement_seconds * _PATIENCE
        for batch in batches:
            try:
                yield verify_batch(connection, batch, seconds)
            except psycopg.errors.QueryCanceled:
                raise StorageUnavailable(
                    f"a check was cancelled, or ran past {seconds:g} s. Raise TURNFOLD_STATEMENT_SECONDS."
                ) from None


def verify_batch(connection: psycopg.Connection[Any], batch: Batch, seconds: float) -> Verified:
    with connection.transaction():
        # A database that was just restored has no statistics, and nested loops then take quadratic time.
        connection.execute(
            "SET LOCAL enable_nestloop = off; SET LOCAL jit = off; "
            f"SET LOCAL statement_timeout = {min(round(seconds * 1000), 2**31 - 1)}"
        )
        found = run_on(connection, one(_VERIFY, **batch._asdict()))
        unread = unread_turns(connection, batch)
        faults = [Fault(**fault) for fault in found.faults]
        faults += [Fault(id, "index", detail, size) for id, detail, size in index_faults(connection, batch)]
        for id, items in run_on(connection, rows(_CORRECTIONS, **batch._asdict())):
            try:
                check_items(items)
            except InvalidMessage:
                faults.append(Fault(id, "details", "its added or forgotten facts cannot be read", 1))
    for id, seqs in sorted(unread.items()):
        detail = f"an earlier release folded turn {min(seqs)} without reading all of it; rebuild it"
        faults.append(Fault(id, "unread", detail, len(seqs)))
    return Verified(batch, found.conversations, found.turns, found.summaries, faults)
