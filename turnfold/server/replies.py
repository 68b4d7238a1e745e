"""JSON responses. Pydantic's encoder would refuse a lone surrogate, so a route returns one of these."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from typing import Any

from starlette.responses import Response

from turnfold.context import TurnNumbers
from turnfold.formats import binary
from turnfold.storage.offloading import is_large


def _plain(value: Any) -> Any:
    if isinstance(value, TurnNumbers):
        return [[numbers[0], numbers[-1]] for numbers in value.ranges if numbers]
    if is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, bytes):
        return binary.encoded(value)
    if isinstance(value, date):
        return value.isoformat()
    return dict(value) if isinstance(value, Mapping) else list(value)


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_plain, allow_nan=False
)


def _bytes(text: str) -> bytes:
    # For a lone surrogate, Python's escape is also JSON's.
    return text.encode(errors="backslashreplace")


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """For a value that is known to be small."""
    return Response(_bytes(_ENCODER.encode(value)), status, headers, "application/json")


async def encode(value: Any) -> bytes:
    """Takes dataclasses and dates too. Turn numbers that are held as ranges become `[first, last]` pairs."""
    if not is_large(value):
        return _bytes(_ENCODER.encode(value))
    # The encoder that is written in C would hold the interpreter's lock until it is done.
    return await asyncio.to_thread(lambda: b"".join(map(_bytes, _ENCODER.iterencode(value))))


async def reply(value: Any) -> Response:
    return Response(await encode(value), media_type="application/json")
