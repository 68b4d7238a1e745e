"""Turns one JSON object or table row into messages."""

import math
import re
from collections import Counter
from typing import Any

from turnfold.formats import CHAT, Message
from turnfold.transfer.calls import tool_call
from turnfold.transfer.fields import Vocabulary, plain
from turnfold.transfer.jsonstream import parse_json
from turnfold.transfer.records import Entry, Unreadable, shown

_MESSAGE_KEYS = ("refusal", "function_call", "audio", "reasoning_content")
_BESIDE_CONTENT = ("tool_calls", *_MESSAGE_KEYS)
_ITEM_TYPE = re.compile(r"reasoning|compaction|program|[a-z]+(_[a-z]+)+")
_ITEM_ID = re.compile(r"[a-z]{2,4}_\w{16,}")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0", "", "none"), False)


def read_row(
    row: dict[str, Any], words: Vocabulary, notes: Counter[str], *, table: bool = False, exact: bool = False
) -> list[Entry]:
    """A message in a provider's format stays as it is, less its time and place. Others are rebuilt.

    The other columns of a `table` are the application's own, and no provider would accept them.
    The turns of an export are `exact`: their messages are never rebuilt.
    """
    fields = words.match(tuple(row))
    values = {field: row[name] for field, name in fields.items()}
    used = {fields[f] for f in ("conversation", "time", "date", "position", "pinned") if f in fields}
    marks: dict[str, Any] = {"pinned": True} if _truth(values.get("pinned")) else {}
    word = values.get("role", row.get("type") if words.is_role(row.get("type")) else None)
    if isinstance(word, dict):
        word = word.get("role")
    if word is None and "role" not in fields and "type" in row and isinstance(values.get("content"), str):
        word = None if _is_item(row) or parse_json(values["content"]) else row["type"]
    inner: Any = values.get("content")
    if table and isinstance(inner, str) and ("role" not in fields or plain(fields["content"]) == "message"):
        inner = parse_json(inner)

    if (_is_message(inner) or (exact and isinstance(inner, dict))) and (
        "role" not in fields or inner.get("role") == word
    ):
        is_ready = exact or _is_native(inner)
        messages = [inner if is_ready else read_row(inner, words, notes)[0].message]
        if exact:
            marks |= {"key": row.get("key"), "redacted": _truth(row.get("redacted"))}
    elif word is not None and isinstance(row.get("data"), dict) and "content" in row["data"]:
        return read_row(row["data"] | {"role": word}, words, notes, table=True)  # LangChain's stored form
    elif _is_native(row) and (not table or _is_item(row)) and "content" not in words.chosen:
        messages = [{name: value for name, value in row.items() if name not in used}]
    elif "role" not in fields and "prompt" in fields and "response" in fields:
        pair = (("user", values["prompt"]), ("assistant", values["response"]))
        messages = [
            {"role": role, "content": _content(text)} for role, text in pair if text not in (None, "")
        ]
    elif word is None and "role" not in fields:
        raise Unreadable(
            f"this is neither a message nor a conversation: its keys are {shown(list(row))}. A message has "
            "role and content, and a conversation has messages. For other names, use --column role=NAME."
        )
    else:
        messages = [_rebuild(words.role(word), row, values)]
        for name in row.keys() - fields.values() - {"type", *_MESSAGE_KEYS}:
            if row[name] not in (None, "", [], {}) and len(notes) < 50:
                notes[f"The field {shown(name)} was left out"] += 1
    place = values.get("position")
    place = _position(place) if table or isinstance(place, int) else None
    return [Entry(m, _time(values), place, _row_id(values.get("id")), marks or None) for m in messages]


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "type" in value)


def _is_item(row: dict[str, Any]) -> bool:
    """A Responses item, as opposed to a row whose table happens to have a `type` column."""
    kind = row.get("type")
    if "role" in row:
        return kind == "message" and isinstance(row.get("content"), list)
    is_known = isinstance(kind, str) and _ITEM_TYPE.fullmatch(kind) is not None
    return is_known and not isinstance(row.get("content"), str)


def _is_native(row: dict[str, Any]) -> bool:
    if "role" not in row:
        if list(row) == ["id"]:
            return _ITEM_ID.fullmatch(str(row["id"])) is not None  # a reference to a Responses item
        return _is_item(row) and not any(name in row for name in ("sender", "from", "author", "speaker"))
    if row["role"] not in CHAT.roles:
        return False
    if "content" not in row:
        is_typed = "type" in row and not any(name in row for name in ("text", "body", "message", "value"))
        return is_typed or any(name in row for name in _BESIDE_CONTENT)
    return not isinstance(row["content"], int | float)


def _rebuild(role: str, row: dict[str, Any], values: dict[str, Any]) -> Message:
    extras = {name: row[name] for name in _MESSAGE_KEYS if row.get(name)}
    if isinstance(extras.get("function_call"), str):
        extras["function_call"] = parse_json(extras["function_call"]) or extras["function_call"]
    if calls := _calls(values.get("tool_calls")):
        extras["tool_calls"] = calls
    if "content" in values:
        content = _content(values["content"])
    elif isinstance(parts := row.get("parts"), list) and all(_is_text_part(part) for part in parts):
        content = "\n".join(part["text"] for part in parts)
    elif extras:
        content = None
    else:
        raise Unreadable(
            f"the message has no content: its keys are {shown(list(row))}. Use --column content=NAME."
        )
    if extras and content in (None, "", "NULL", "null", "\\N"):
        content = None
    message = {"role": role, "content": "" if content is None and not extras else content}
    for field in ("name", "tool_call_id"):
        if values.get(field) not in (None, ""):
            message[field] = str(values[field])
    return message | extras


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _content(value: Any) -> Any:
    if isinstance(value, bool | float):
        raise Unreadable("the content is not text. Put it in double quotes.")
    return str(value) if isinstance(value, int) else value


def _calls(value: Any) -> list[Any]:
    if value in (None, "", "{}"):
        return []
    calls = parse_json(value) if isinstance(value, str) else value
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise Unreadable("tool_calls must be a JSON list of objects.")
    # LangChain keeps the name and `args` at the top.
    return [
        tool_call(c["id"], c["name"], c["args"]) if {"id", "name", "args"} <= c.keys() else c for c in calls
    ]


def _time(values: dict[str, Any]) -> Any:
    moment, day = values.get("time"), values.get("date")
    if day and isinstance(moment, str) and re.match(r"\s*\d\d?:\d\d", moment):
        return f"{day} {moment}"
    return day if moment in (None, "") else moment


def _position(value: Any) -> float | None:
    if value in (None, ""):
        return None
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise Unreadable(
        f"the position {shown(value)} is not a number. If this column does not order the messages, "
        "pass --column position= to ignore it."
    )


def _row_id(value: Any) -> int | str | None:
    if value in (None, ""):
        return None
    number = re.fullmatch(r"([0-9]{1,18})(\.0+)?", str(value))
    return int(number[1]) if number else ascii(value)


def _truth(value: Any) -> bool:
    if (truth := _TRUTH.get(str(value).strip().casefold())) is None:
        raise Unreadable(f"{shown(value)} is neither true nor false.")
    return truth
