"""Columns of one byte a turn, in which ranking keeps its signals."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import and_, ne
from sys import byteorder

Column = bytes | bytearray


def byte(share: float) -> bytes:
    return bytes([round(255 * share)])


def masked(column: Column, mask: Column) -> bytes:
    return bytes(map(and_, column, mask))


def numbers(code: str, data: bytes) -> "array[int]":
    """Reads big-endian integers, the order in which Postgres compares bytes."""
    values = array(code, data)
    if byteorder == "little":
        values.byteswap()
    return values


def changes(values: Sequence[object]) -> list[int]:
    """The places whose value differs from the one before."""
    return list(compress(count(1), map(ne, values, values[1:])))


def weighted_sum(columns: Sequence[tuple[Column, float]]) -> list[int]:
    """Each place's weighted sum, times 1,024 and plus a constant that keeps it positive."""
    # Each column becomes one long integer with 32 bits a place, so one multiplication weighs all of it.
    # With a loop over the places, ranking 2,000 turns takes 2 ms instead of 1.
    size = len(columns[0][0])
    digits = bytearray(4 * size)
    total = int.from_bytes(b"\x20\0\0\0" * size)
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
