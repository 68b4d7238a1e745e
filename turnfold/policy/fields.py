"""Checks on a policy's fields. Each error names the field."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from turnfold.errors import InvalidPolicy
from turnfold.text.spelling import suggest

T = TypeVar("T")
_LARGEST = 2**31 - 1


def check_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= _LARGEST:
        raise InvalidPolicy(f"{name} is {value!r}; expected a whole number from {least} to {_LARGEST:,}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InvalidPolicy(f"{name} is {value!r}{suggest(value, choices)}.")


def check_name(name: str, value: object) -> None:
    if not (isinstance(value, str) and 0 < len(value) <= 128 and value.isprintable() and value.strip()):
        raise InvalidPolicy(f"{name} is {value!r}; expected a name of 1 to 128 printable characters.")


def build(cls: type[T], value: object, name: str) -> T:
    """Makes a dataclass from a table of its fields, as TOML and JSON give them."""
    if isinstance(value, cls):
        return value
    if not isinstance(value, Mapping):
        raise InvalidPolicy(f"{name} is of type {type(value).__name__}; expected a table of settings.")
    dataclass: Any = cls
    known = [field.name for field in fields(dataclass)]
    for key in value:
        if key not in known:
            raise InvalidPolicy(f"{name} has the unknown key {key!r}{suggest(key, known)}.")
    return cls(**value)
