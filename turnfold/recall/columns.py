"""Arithmetic on columns of one byte a turn, done inside `bytes` and `int` operations and not in a loop."""

import re
from array import array
from collections.abc import Iterator, Sequence
from sys import byteorder

Column = bytes | bytearray

_NONZERO = re.compile(b"[^\0]")


def byte(share: float) -> bytes:
    return bytes([round(255 * share)])


def masked(column: Column, mask: Column) -> bytes:
    return (int.from_bytes(column) & int.from_bytes(mask)).to_bytes(len(column))


def numbers(code: str, data: bytes) -> "array[int]":
    """Reads big-endian integers, the order in which Postgres compares bytes."""
    values = array(code, data)
    if byteorder == "little":
        values.byteswap()
    return values


def changes(*columns: Column) -> list[int]:
    """The places where any of the columns differs from the place before."""
    different = 0
    for column in columns:
        value = int.from_bytes(column)
        different |= value ^ (value >> 8)
    return [found.start() for found in _NONZERO.finditer(different.to_bytes(len(columns[0])), 1)]


def weighted_sum(columns: Sequence[tuple[Column, float]]) -> list[int]:
    """Adds whole columns at once, as the 32-bit digits of one long integer."""
    size = len(columns[0][0])
    digits = bytearray(4 * size)
    total = int.from_bytes(b"\x20\0\0\0" * size)  # keeps every digit positive
    for column, weight in columns:
        digits[3::4] = column
        total += int.from_bytes(digits) * round(weight * 1024)
    return numbers("I", total.to_bytes(4 * size)).tolist()


def descending(scores: Sequence[int]) -> Iterator[int]:
    """Places by score, the later of two equals first. Sorts the top tenth, and the rest if it is read."""
    sample = sorted(scores[::11])
    floor = sample[len(sample) * 9 // 10]
    high = [place for place, score in enumerate(scores) if score >= floor]
    high.sort(key=scores.__getitem__)
    yield from reversed(high)
    yield from reversed(sorted(range(len(scores)), key=scores.__getitem__)[: len(scores) - len(high)])
