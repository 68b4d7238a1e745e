"""Bytes in a message. boto3 and google-genai take them, and JSON cannot hold them."""

import base64
from collections.abc import Collection
from typing import Any

from turnfold.formats.base import ARGUMENTS

# Stored in front of the base64. Without it, base64 that the caller wrote as text would come back as bytes.
PREFIX = "data:application/x-python-bytes;base64,"


def encoded(data: bytes | bytearray | memoryview) -> str:
    return PREFIX + base64.b64encode(data).decode()


def restored(value: Any, keys: Collection[str], key: str = "") -> Any:
    """`keys` are those under which the format takes bytes."""
    if isinstance(value, dict):
        return {k: item if k in ARGUMENTS else restored(item, keys, k) for k, item in value.items()}
    if isinstance(value, list):
        return [restored(item, keys) for item in value]
    if key in keys and isinstance(value, str) and value.startswith(PREFIX):
        try:
            return base64.b64decode(value[len(PREFIX) :], validate=True)
        except ValueError:
            return value
    return value
