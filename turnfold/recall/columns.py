"""Columns of one byte a turn, in which ranking keeps its signals."""

from array import array
from collections.abc import Sequence
from itertools import compress, count
from operator import ne
from sys import byteorder

Column = bytes | bytearray
UNIT = 255 * 1024  # in a weighted sum: a full byte with a weight of 1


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


def changes(values: Sequence[object]) -> list[int]:
    """The places whose value differs from the one before."""
    return list(compress(count(1), map(ne, values, values[1:])))


def weighted_sum(columns: Sequence[tuple[Column, float]]) -> list[int]:
    """Each place's weighted sum, in UNITs and plus a constant that keeps it positive."""
    # Each column becomes one long integer with 32 bits a place, so one multiplication weighs all of it.
    # With a loop over the places, ranking 2,000 turns takes 2 ms instead of 1.
    size = len(columns[0][0])
    digits = bytearray(4 * size)
    total = int.from_bytes(b"\x20\0\0\0" * size)
    for column, weight in columns:
        digits[3::4] = column
        total += int.from_bytes(digits) * round(weight * 1024)
    return numbers("I", total.to_bytes(4 * size)).tolist()
