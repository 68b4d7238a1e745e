"""Turns one JSON object or table row into messages."""

import math
import re
from collections import Counter
from typing import Any

from turnfold.formats import Message
from turnfold.transfer.calls import tool_call
from turnfold.transfer.fields import Vocabulary, link, plain
from turnfold.transfer.jsonstream import parse_json
from turnfold.transfer.native import MESSAGE_KEYS, from_columns, is_item, is_native, is_own_record, respelled
from turnfold.transfer.records import MAX_NOTES, Entry, Unreadable, as_uuid, shown

_CHILDREN = ("children", "childrenIds", "children_ids", "replies")
_TURN_KEYS = frozenset({"at", "message", "id", "metadata", "pinned", "redacted", "key"})
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0", "", "none"), False)


def read_row(
    row: dict[str, Any], words: Vocabulary, notes: Counter[str], *, table: bool = False, exact: bool = False
) -> list[Entry]:
    """A message in a provider's format stays as it is, less its time and place. Others are rebuilt.

    The other columns of a `table` are the application's own, and no provider would accept them.
    The turns of an export are `exact`: their messages are never rebuilt.
    """
    row = respelled(row)
    fields = words.match(tuple(row))
    values = {field: row[name] for field, name in fields.items()}
    used = {fields[f] for f in ("conversation", "time", "date", "position", "pinned") if f in fields}
    marks: dict[str, Any] = {"pinned": True} if _truth(values.get("pinned")) else {}
    if not exact:
        _check_no_children(row, fields, words)
    word = values.get("role", row.get("type") if words.is_role(row.get("type")) else None)
    if isinstance(word, dict):
        word = word.get("role")
    if word is None and "role" not in fields and "type" in row and isinstance(values.get("content"), str):
        word = None if is_item(row) or parse_json(values["content"]) else row["type"]
    inner: Any = values.get("content")
    if table and isinstance(inner, str) and ("role" not in fields or plain(fields["content"]) == "message"):
        inner = parse_json(inner)

    if (_is_message(inner) or (exact and isinstance(inner, dict))) and (
        "role" not in fields or inner.get("role") == word
    ):
        is_ready = exact or is_native(inner)
        messages = [inner] if is_ready else [entry.message for entry in read_row(inner, words, notes)]
        if exact or (len(messages) == 1 and _is_exported_turn(row)):
            marks |= {"key": row.get("key"), "redacted": _truth(row.get("redacted"))}
            marks |= {"id": as_uuid(row.get("id")), "metadata": row.get("metadata")}
            if row.get("id") is not None and marks["id"] is None:
                notes["Turns whose id is not a UUID got a new one"] += 1
    elif word is not None and isinstance(row.get("data"), dict) and "content" in row["data"]:
        stored = read_row(row["data"] | {"role": word}, words, notes, table=True)  # LangChain's form
        return (
            [entry._replace(**_links(row, fields, words)) for entry in stored]
            if "parent" in fields
            else stored
        )
    elif is_native(row) and (not table or is_item(row)) and "content" not in words.chosen:
        if "createdAt" in used and is_own_record(row):
            used.remove("createdAt")
        messages = [{name: value for name, value in row.items() if name not in used}]
    elif table and "content" not in words.chosen and (found := from_columns(row, word, values.get("id"))):
        messages = [found]
        _note_left_out(row, {*fields.values(), *found}, notes)
    elif "role" not in fields and "prompt" in fields and "response" in fields:
        pair = (("user", values["prompt"]), ("assistant", values["response"]))
        if not all(map(_is_said, (values["prompt"], values["response"]))):
            raise Unreadable("the prompt or the response is not text, so this record is not a message.")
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
        _note_left_out(row, {*fields.values(), "type", *MESSAGE_KEYS}, notes)
    place = values.get("position")
    place = _position(place) if table or isinstance(place, int) else None
    time, row_id = _time(values), None if exact else _row_id(values.get("id"))
    links = {} if exact else _links(row, fields, words)
    return [Entry(message, time, place, row_id, marks or None, **links) for message in messages]


def _is_exported_turn(row: dict[str, Any]) -> bool:
    """A tool that reorders keys may put an export's turns before the key that shows it to be one."""
    return {"at", "message"} <= row.keys() <= _TURN_KEYS and as_uuid(row.get("id")) is not None


def _note_left_out(row: dict[str, Any], read: set[str], notes: Counter[str]) -> None:
    for name in row:
        if name not in read and row[name] not in (None, "", [], {}) and len(notes) < MAX_NOTES:
            notes[f"The field {shown(name)} was left out"] += 1


def _links(row: dict[str, Any], fields: dict[str, str], words: Vocabulary) -> dict[str, Any]:
    """A row may have several ids. The parent's name tells which is meant: `parent_uuid` is a `uuid`."""
    name = fields.get("id")
    if "id" not in words.chosen and (name is None or "parent" in fields):
        wanted = re.sub("^(parent|previous|prev)", "", plain(fields.get("parent", "")))
        names = {plain(key): key for key in row if key != fields.get("parent")}
        name = (wanted and names.get(wanted)) or name or names.get("uuid") or names.get("messageuuid")
    inner = row.get(fields.get("content", ""))
    node = row[name] if name else inner if isinstance(inner, dict) else None
    return {"node": link(node), "parent": link(row[fields["parent"]]) if "parent" in fields else None}


def _check_no_children(row: dict[str, Any], fields: dict[str, str], words: Vocabulary) -> None:
    """Only links to parents are followed."""
    for name in _CHILDREN:
        if not isinstance(children := row.get(name), list) or "parent" in words.chosen:
            continue
        is_nested = any(isinstance(child, dict) and "content" in words.knows(child) for child in children)
        if is_nested or (len(children) > 1 and name != "replies" and "parent" not in fields):
            raise Unreadable(
                f"the message branches in {shown(name)}. List the messages one after another, "
                "each with its id and its parent_id, or list only the branch that you want."
            )


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "type" in value or is_native(value))


def _is_said(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(part, dict) and "type" in part for part in value)
    return not isinstance(value, dict)


def _rebuild(role: str, row: dict[str, Any], values: dict[str, Any]) -> Message:
    extras = {name: row[name] for name in MESSAGE_KEYS if row.get(name)}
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
