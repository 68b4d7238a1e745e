"""Storage logic is written once, as generators that yield statements and receive their rows.

The sync and async databases differ only in how they run a statement. Each statement is its own
transaction, so a frozen process never holds a lock and a transaction pooler needs no session.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Rows = list[tuple[Any, ...]]


class Statement(NamedTuple):
    sql: str
    params: Sequence[Any] | Mapping[str, Any] = ()
    binary: bool = False  # ask for the rows in binary form
    patient: bool = False  # its work grows with the conversation, so it gets a longer deadline
    hot: bool = False  # on every request, and with only one possible plan, so it is worth preparing


class Work(NamedTuple):
    """Computing that may take too long for an event loop. It gives one row with the result, or raises."""

    run: Callable[[], Any]

    def attempt(self) -> Rows | Exception:
        try:
            return [(self.run(),)]
        except Exception as error:
            return error


Program = Generator[Statement | Work, Rows, T]


def resume(program: Program[Any], answer: Rows | Exception) -> Statement | Work:
    """The error of its own Work is raised inside the program, which may have another way."""
    return program.throw(answer) if isinstance(answer, Exception) else program.send(answer)
