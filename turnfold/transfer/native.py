"""Tells a message in a provider's format from a record that only resembles one.

`turnfold.formats` takes a caller's word that something is a message. A file may hold anything.
"""

import re
from typing import Any

from turnfold.formats import CHAT, FORMATS, Format, Message, format_of
from turnfold.transfer.fields import role_word
from turnfold.transfer.jsonstream import parse_json

MESSAGE_KEYS = ("refusal", "function_call", "audio", "reasoning_content")
# Where a format keeps its blocks, if not in `content`.
OTHER_BODIES = frozenset(format.body for format in FORMATS.values()) - {CHAT.body}

_ITEM_TYPE = re.compile(
    r"reasoning|compaction(_\w+)?|program(_output)?|item_reference|configuration_update|additional_tools"
    r"|mcp_(list_tools|approval_request|approval_response)|tool_search_output"
    r"|(function|custom_tool|computer|(local_)?shell|apply_patch|mcp|(web|file|tool)_search"
    r"|code_interpreter|image_generation)_call(_output)?"
)
_CALL_KEYS = ("arguments", "input", "action", "output")
_ITEM_ID = re.compile(r"[a-z]{2,4}_\w{16,}")


def is_item(row: dict[str, Any]) -> bool:
    """A Responses item, as opposed to an event, or a row whose table happens to have a `type` column."""
    kind = row.get("type")
    if not isinstance(kind, str) or isinstance(row.get("content"), str) or "payload" in row:
        return False
    if "role" in row and kind == "message":
        return isinstance(row.get("content"), list)
    is_new_call = kind.endswith(("_call", "_output")) and "call_id" in row and any(map(row.get, _CALL_KEYS))
    return is_new_call or _ITEM_TYPE.fullmatch(kind) is not None


def is_native(row: dict[str, Any]) -> bool:
    if _has_other_body(row):
        return True
    if "role" not in row:
        if list(row) == ["id"]:
            return _ITEM_ID.fullmatch(str(row["id"])) is not None  # a reference to a Responses item
        return is_item(row) and not any(name in row for name in ("sender", "from", "author", "speaker"))
    if not isinstance(row["role"], str) or row["role"] not in CHAT.roles:
        return False
    if "content" not in row:
        return is_item(row) or any(name in row for name in ("tool_calls", *MESSAGE_KEYS))
    return not isinstance(row["content"], int | float)


def is_own_record(message: Message) -> bool:
    """Whether its format is one that applications store, with an id and a time, and no provider is sent."""
    return "id" in format_of(message).write("user", "")


def respelled(row: dict[str, Any]) -> dict[str, Any]:
    """A role such as `MODEL` as its format spells it. Rebuilding the message would lose its blocks."""
    if isinstance(row.get("role"), str) and not OTHER_BODIES.isdisjoint(row):
        changed = row | {"role": role_word(row["role"])}
        return changed if _has_other_body(changed) else row
    return row


def from_columns(row: dict[str, Any], role: Any, id: Any) -> Message | None:
    """The message of a table's row that keeps its blocks in a column such as `parts`."""
    for body in OTHER_BODIES & row.keys():
        blocks = parse_json(row[body]) if isinstance(row[body], str) else row[body]
        message = respelled({"role": role, body: blocks})
        if _has_other_body(message):
            return {"id": str(id), **message} if id is not None and is_own_record(message) else message
    return None


def are_blocks(blocks: list[dict[str, Any]]) -> bool:
    """Whether this list, found in a cell, shows a format by itself."""
    is_regular = all("type" in block for block in blocks) or all(len(block) == 1 for block in blocks)
    return is_regular and format_of({"role": "user", "content": blocks}) is not CHAT


def _has_other_body(row: dict[str, Any]) -> bool:
    if not any(isinstance(row.get(body), list) for body in OTHER_BODIES):
        return False
    format = format_of(row)
    if format.body not in OTHER_BODIES:
        return False
    if (role := row.get("role")) is not None:
        return isinstance(role, str) and role in format.roles
    # Without a role, only the blocks tell it from an order with its parts.
    return row.keys() <= {"role", format.body} and any(_says(format, block) for block in format.blocks(row))


def _says(format: Format, block: dict[str, Any]) -> bool:
    return "text" in block or bool(format.media(block)) or any(p.kind != "text" for p in format.read(block))
