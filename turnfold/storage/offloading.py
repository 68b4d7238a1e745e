"""Keeps a program's computing off the event loop once it handles much data. Small calls pay for no thread."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from turnfold.storage.statement import Program, Rows, Statement, T, Work, resume

# Characters or bytes. Counting their tokens takes a few milliseconds, and going to a thread a tenth of one.
LARGE = 2**16
_PER_VALUE = 32  # what handling a value costs, whatever its length
_SCALARS = frozenset({int, float, bool, type(None)})
_TEXTS = (str, bytes, bytearray, memoryview)
_CONTAINERS = frozenset({dict, list, tuple})


def offloaded(program: Program[T], given: object = None) -> Program[T]:
    """The same program, but once `given` or a statement's rows are large, all that it computes is Work."""
    large = given is not None and is_large(given)
    answer: Rows | Exception | None = None
    while True:
        if large:
            [(step,)] = yield Work(partial(_advance, program, answer))
        else:
            step = _advance(program, answer)
        if isinstance(step, StopIteration):
            result: T = step.value
            return result
        try:
            answer = yield step
        except Exception as error:
            answer = error
        else:
            large = large or _are_large(answer)


def _advance(program: Program[Any], answer: Rows | Exception | None) -> Statement | Work | StopIteration:
    """The end is returned, since a future cannot carry StopIteration as its error."""
    try:
        return next(program) if answer is None else resume(program, answer)
    except StopIteration as stop:
        return stop


def _are_large(rows: Rows) -> bool:
    room = LARGE - len(rows) * _PER_VALUE * 4
    return room < 0 or sum([len(cell) for row in rows for cell in row if type(cell) is str]) > room


def is_large(given: object) -> bool:
    """Looks at only so many values, so it ends at once even for one that holds itself."""
    room = LARGE
    waiting: list[Any] = [given]
    while waiting and room > 0:
        value = waiting.pop()
        kind = type(value)
        if kind in _SCALARS:
            continue
        if kind is str or isinstance(value, _TEXTS):
            room -= len(value)
            continue
        # Asking an abstract class is slow, and every reply of the server comes through here.
        if kind not in _CONTAINERS:
            value = _contents(value)
        if (room := room - len(value) * _PER_VALUE) > 0:
            waiting += value
            if type(value) is dict:
                waiting += value.values()
    return room <= 0


def _contents(value: object) -> Any:
    """A dict or a sequence."""
    if names := getattr(value, "__dataclass_fields__", None):
        return [getattr(value, name, None) for name in names]
    if isinstance(value, Mapping):
        return dict(islice(value.items(), LARGE // _PER_VALUE))
    return value if isinstance(value, Sequence) else getattr(value, "__dict__", ())
