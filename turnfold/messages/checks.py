"""Checks on what callers hand in. Nothing reaches storage without passing them."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from turnfold.errors import InvalidMessage, LimitExceeded
from turnfold.formats import CHAT, FORMATS, Message, binary, format_of, has_signed_thinking, role_of
from turnfold.formats.base import type_of
from turnfold.messages.tokens import count_message, counter
from turnfold.settings import Settings, variable
from turnfold.text.storable import storable

MAX_SEQ = 2**31 - 1
_NOTHING_STORED = "Nothing was stored."
_SCALARS = frozenset({str, int, bool, type(None)})
_BINARY_KEYS = frozenset().union(*(format.binary_keys for format in FORMATS.values()))
_readable = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_escaped = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class NewTurn(NamedTuple):
    json: str
    role: str
    tokens: int
    pinned: bool = False
    at: datetime | None = None
    has_thinking: bool = False
    metadata: str | None = None  # as JSON
    id: str | None = None  # only a restore gives one


class _Refused(Exception):
    def __init__(self, cause: str, limit: str | None = None) -> None:
        self.cause = cause
        self.limit = limit
        self.path: list[str] = []


class _Walk:
    """What is known so far of the message that is being copied."""

    __slots__ = ("binary_keys", "room")

    def __init__(self, room: float) -> None:
        self.binary_keys: set[str] = set()  # those under which it has bytes
        self.room = room  # bytes; what is taken off is never more than the JSON will have


def to_json(value: Any) -> str:
    """Compact JSON that Postgres accepts: a lone surrogate travels as an escape."""
    text = _readable(value)
    return text if text.isascii() or storable(text) is text else _escaped(value)


def check_id(value: object, settings: Settings, what: str = "conversation id") -> str:
    if not isinstance(value, str):
        raise InvalidMessage(f"the {what} is of type {type(value).__name__}; pass a string.")
    if not value or value.isspace():
        raise InvalidMessage(f"the {what} is empty; pass a string that names it.")
    if len(value) > settings.max_id_length:
        raise LimitExceeded(f"the {what} has {len(value):,} characters{_limit('max_id_length', settings)}")
    if not value.isprintable() and storable(value) != value:
        raise InvalidMessage(f"the {what} holds NUL or a lone surrogate, which Postgres cannot store.")
    return value


def check_query(value: object, settings: Settings) -> str:
    if not isinstance(value, str):
        raise InvalidMessage(f"the query is of type {type(value).__name__}; pass a string.")
    if len(value) > settings.max_query_length:
        raise LimitExceeded(f"the query has {len(value):,} characters{_limit('max_query_length', settings)}")
    return value


def check_number(value: object, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        shown = repr(value) if isinstance(value, int | float | None) else f"of type {type(value).__name__}"
        raise InvalidMessage(f"{name} is {shown}; expected a whole number, {least} or more.")
    return min(value, MAX_SEQ)


def check_time(value: object) -> datetime | None:
    """A naive time is taken as UTC, so that the result does not depend on the server's zone."""
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise InvalidMessage(f"at is of type {type(value).__name__}; pass a datetime. {_NOTHING_STORED}")
    if not 1 < value.year < 9999:
        raise InvalidMessage(f"at is in the year {value.year}; expected 2 to 9998. {_NOTHING_STORED}")
    return value.replace(tzinfo=UTC) if value.utcoffset() is None else value


def check_message(
    value: object, settings: Settings, label: str = "the message", *, to_store: bool = False
) -> Message:
    """Returns the message as plain JSON values, in a copy of its own.

    One `to_store` is refused as soon as it is plainly too large.
    """
    try:
        walk = _Walk(settings.max_message_bytes if to_store else math.inf)
        message = _plain(value, settings.max_depth, walk)
        _check_shape(message, walk.binary_keys)
    except _Refused as refused:
        raise _refusal(refused, label, settings) from None
    checked: Message = message
    return checked


def check_metadata(value: object, settings: Settings, label: str = "metadata") -> str:
    """Returns it as JSON."""
    if not isinstance(value, Mapping):
        raise InvalidMessage(f"{label} is of type {type(value).__name__}; pass a dict. {_NOTHING_STORED}")
    too_large = f"{label} has too many bytes{_limit('max_metadata_bytes', settings)} {_NOTHING_STORED}"
    try:
        walk = _Walk(settings.max_metadata_bytes)
        text = to_json(_plain(value, settings.max_depth, walk))
        if walk.binary_keys:
            raise _Refused("holds a value of type bytes, which is not JSON")
    except ValueError:
        raise InvalidMessage(f"{label} holds a number too long for JSON. {_NOTHING_STORED}") from None
    except _Refused as refused:
        is_large = refused.limit == "max_message_bytes"
        raise (LimitExceeded(too_large) if is_large else _refusal(refused, label, settings)) from None
    if len(text.encode()) > settings.max_metadata_bytes:
        raise LimitExceeded(too_large)
    return text


def with_metadata(batch: list[NewTurn], metadata: object, settings: Settings) -> list[NewTurn]:
    """One dict for all the turns, or a list with a dict or None for each."""
    if not isinstance(metadata, list | tuple):
        texts: list[str | None] = [check_metadata(metadata, settings)] * len(batch)
    elif len(metadata) == len(batch):
        texts = [
            None if each is None else check_metadata(each, settings, f"metadata {number} of {len(batch)}")
            for number, each in enumerate(metadata, 1)
        ]
    else:
        raise InvalidMessage(
            f"metadata is a list of {len(metadata):,} for {len(batch):,} messages; "
            f"pass one dict for all, or one for each. {_NOTHING_STORED}"
        )
    if (total := sum(len(text or "") for text in texts)) > settings.max_batch_bytes:
        limit = _limit("max_batch_bytes", settings)
        raise LimitExceeded(f"the batch's metadata has {total:,} bytes{limit} {_NOTHING_STORED}")
    return [turn._replace(metadata=text) for turn, text in zip(batch, texts, strict=True)]


def _refusal(refused: _Refused, label: str, settings: Settings) -> InvalidMessage:
    if refused.limit:
        return LimitExceeded(f"{label} {refused.cause}{_limit(refused.limit, settings)} {_NOTHING_STORED}")
    where = f" at {''.join(reversed(refused.path)).lstrip('.')[:120]}" if refused.path else ""
    return InvalidMessage(f"{label}{where} {refused.cause}. {_NOTHING_STORED}")


def new_turn(
    value: object,
    settings: Settings,
    *,
    pinned: bool = False,
    at: datetime | None = None,
    label: str = "the message",
) -> NewTurn:
    message, text, _ = written(value, settings, label)
    return _counted(message, text, settings, pinned, at)


def new_turns(messages: object, settings: Settings, *, pinned: bool, at: object) -> list[NewTurn]:
    when = check_time(at)
    if not isinstance(messages, list | tuple):
        return [new_turn(messages, settings, pinned=pinned, at=when)]
    if len(messages) > settings.max_batch_messages:
        limit = _limit("max_batch_messages", settings)
        raise LimitExceeded(f"the batch has {len(messages):,} messages{limit} {_NOTHING_STORED}")
    checked, total = [], 0
    for number, value in enumerate(messages, 1):
        message, text, size = written(value, settings, f"message {number} of {len(messages)}")
        checked.append((message, text))
        if (total := total + size) > settings.max_batch_bytes:
            limit = _limit("max_batch_bytes", settings)
            raise LimitExceeded(f"the batch has over {total:,} bytes{limit} {_NOTHING_STORED}")
    # Counted last, so that a refusal does not wait for the tokenizer.
    return [_counted(message, text, settings, pinned, when) for message, text in checked]


def written(value: object, settings: Settings, label: str) -> tuple[Message, str, int]:
    """The checked message, its JSON, and the bytes in that."""
    message = check_message(value, settings, label, to_store=True)
    try:
        text = to_json(message)
    except ValueError:
        raise InvalidMessage(f"{label} holds a number too long for JSON. {_NOTHING_STORED}") from None
    size = len(text) if text.isascii() else len(text.encode())
    if size > settings.max_message_bytes:
        limit = _limit("max_message_bytes", settings)
        raise LimitExceeded(f"{label} has {size:,} bytes{limit} {_NOTHING_STORED}")
    return message, text, size


def _counted(message: Message, text: str, settings: Settings, pinned: bool, at: datetime | None) -> NewTurn:
    tokens = count_message(message, counter(settings))
    return NewTurn(text, role_of(message), tokens, pinned, at, has_signed_thinking(message))


def _limit(name: str, settings: Settings) -> str:
    return f"; the limit is {getattr(settings, name):,} ({variable(name)})."


def _check_shape(message: Any, binary_keys: set[str]) -> None:
    if not isinstance(message, dict):
        raise _Refused(f"is of type {type(message).__name__}; expected an object with a role and content")
    role, format = message.get("role"), format_of(message)
    if role is None:
        if format is CHAT:
            raise _Refused("has no role, and is neither a Responses item nor Gemini's content")
    elif not isinstance(role, str) or role not in format.roles:
        shown = json.dumps(role[:24]) if isinstance(role, str) else f"of type {type(role).__name__}"
        raise _Refused(f"has role {shown}; expected user, assistant, system, developer or tool")
    if not binary_keys <= format.binary_keys:
        raise _Refused("holds a value of type bytes, which is not JSON")


def _plain(value: Any, depth: int, walk: _Walk) -> Any:
    if type(value) in _SCALARS or isinstance(value, str | int):
        walk.room -= len(value) if isinstance(value, str) else 1
        return value
    if isinstance(value, float):
        if value - value != 0:
            raise _Refused(f"holds {value}, which is not JSON")
        return value
    if depth == 0:
        raise _Refused("is nested too deeply, or holds itself", "max_depth")
    if isinstance(value, dict | Mapping):
        copy = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise _Refused(f"has a key of type {type(key).__name__}; JSON keys are strings")
            if type(item) in _SCALARS:
                walk.room -= len(key) + (len(item) if type(item) is str else 1)
                copy[key] = item
            elif key in _BINARY_KEYS and isinstance(item, bytes | bytearray | memoryview):
                _take(len(item), walk)
                copy[key] = binary.encoded(item)
                walk.binary_keys.add(key)
            else:
                copy[key] = _child(item, depth, walk, f".{key[:40]}")
        _take(2, walk)
        return copy
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray | memoryview):
        _take(len(value) + 1, walk)
        return [_child(item, depth, walk, f"[{index}]") for index, item in enumerate(value)]
    if callable(getattr(value, "model_dump", None)):
        return _plain(_dump(value), depth - 1, walk)
    raise _Refused(f"holds a value of type {type(value).__name__}, which is not JSON")


def _child(value: Any, depth: int, walk: _Walk, step: str) -> Any:
    try:
        return _plain(value, depth - 1, walk)
    except _Refused as refused:
        refused.path.append(step)
        raise


def _take(size: int, walk: _Walk) -> None:
    walk.room -= size
    if walk.room < 0:
        raise _Refused("has too many bytes", "max_message_bytes")


def _dump(value: Any) -> Any:
    """An SDK object as the SDK itself would send it back."""
    # `parsed` and its kin are the SDK's own additions, which the API refuses.
    exclude = getattr(value, "__api_exclude__", None)
    dumped = value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude)
    _add_tags(dumped, value)
    if isinstance(dumped, dict) and type_of(dumped) == "message" and "stop_reason" in dumped:
        return {"role": value.role, "content": value.content}  # a whole Anthropic reply
    return dumped


def _add_tags(dumped: Any, value: Any) -> None:
    """What says which kind of object this is may be a default, which the dump leaves out."""
    if not isinstance(dumped, dict):
        return
    for name in ("type", "role", "state"):
        if isinstance(getattr(value, name, None), str):
            dumped.setdefault(name, getattr(value, name))
    for name in ("content", "parts"):
        if isinstance(dumped.get(name), list) and isinstance(blocks := getattr(value, name, None), list):
            for each, block in zip(dumped[name], blocks, strict=False):
                _add_tags(each, block)
