"""Decides the order of one conversation's messages. A table dump promises none."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from turnfold.formats import Message, role_of
from turnfold.transfer.records import broken

ROLES = ("system", "user", "assistant", "tool")

_RANKS = {role: rank for rank, role in enumerate(ROLES)}
_KEEP = "or pass --order file if the rows already stand in order."


class Mark(NamedTuple):
    line: int
    at: int | None
    position: float | None
    row_id: int | str | None
    role: int


def role_rank(message: Message) -> int:
    return _RANKS[role_of(message)]


def choose_order(
    marks: Callable[[str], Iterator[Mark]],
    source: str,
    order: str | None,
    notes: Counter[str],
    *,
    is_table: bool,
    shuffled: bool,
) -> str:
    """The columns to sort by. `marks` streams the conversation in a given order; `rowid` is the file's."""
    if order == "file":
        return "rowid"
    total = dated = placed = numbered = 0
    forwards, latest = True, None
    for mark in marks("rowid"):
        total += 1
        placed += mark.position is not None
        numbered += isinstance(mark.row_id, int)
        if mark.at is not None:
            dated += 1
            forwards &= latest is None or latest <= mark.at
            latest = mark.at
    if not is_table and placed < total and order != "time":
        if not forwards and _newest_first(marks("rowid")):
            notes["Lists that run from new to old kept that order (see --order time)"] += 1
        return "rowid"

    if placed and order != "time":
        if placed < total:
            line = next(mark.line for mark in marks("rowid") if mark.position is None)
            raise broken(source, line, f"the row has no position, though others have. Fill it in, {_KEEP}")
        keys = ["position"] + ["at"] * (dated == total)
    elif dated == total:
        keys = ["at"]
    elif forwards or numbered == total:
        keys = []
    else:
        line = next(mark.line for mark in marks("rowid") if mark.at is None)
        raise broken(source, line, f"the row has no time, so its place is unknown. Fill it in, {_KEEP}")
    keys += ["row_id"] * (numbered == total)

    def key(mark: Mark) -> list[Any]:
        return [getattr(mark, name) for name in keys]

    follows = operator.lt if shuffled and keys and not order else operator.le
    if all(follows(key(a), key(b)) for a, b in pairwise(marks("rowid"))):
        return "rowid"
    if order == "time":
        return ", ".join([*keys, "rowid"])
    # The file's order means nothing here, so only a question and its answer can share a key.
    sort = ", ".join([*keys, "role", "rowid"])
    for a, b in pairwise(marks(sort)):
        if key(a) != key(b):
            continue
        notes["Rows that tie were put in the order system, user, assistant, tool"] += 1
        if a.role == b.role != _RANKS["tool"]:
            raise broken(
                source,
                b.line,
                f"the rows are out of order, and this one ties with line {a.line}, so either may be first. "
                "Dump the table with its id column, or pass --order time to keep ties as they stand.",
            )
    return sort


def _newest_first(marks: Iterator[Mark]) -> bool:
    return all(a >= b for a, b in pairwise(mark.at for mark in marks if mark.at is not None))
