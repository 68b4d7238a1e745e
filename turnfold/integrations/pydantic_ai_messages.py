"""Pydantic AI's messages as turns, in the Chat Completions shape, and back.

Both ways go through that library's own JSON, so a field that it adds later is kept too.
"""

import base64
import json
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from turnfold.errors import InvalidMessage
from turnfold.formats import CHAT, Message, format_of

EXTRAS = "_pydantic_ai"  # the key for what Chat Completions has no place for

Json = dict[str, Any]

_DEFAULTS = {"scope": "conversation", "outcome": "success", "force_download": False}
_URL_BLOCKS = {
    "image-url": "image_url",
    "audio-url": "audio_url",
    "video-url": "video_url",
    "document-url": "document_url",
}
_URL_KINDS = {block: kind for kind, block in _URL_BLOCKS.items()}
_MEDIA_KINDS = ("binary", "uploaded-file", *_URL_BLOCKS)
# Providers take ids and signatures back only from a reply that they recognize as their own.
_ORIGIN = ("provider_name", "provider_url", "canonical_system", "model_name", "provider_response_id")


def to_stored(messages: Sequence[ModelMessage]) -> list[Message]:
    """A reply is one turn. A request is one for each prompt and each tool result in it."""
    turns: list[Message] = []
    for message in ModelMessagesTypeAdapter.dump_python(list(messages), mode="json"):
        if any(part["part_kind"] == "retry-prompt" for part in message["parts"]):
            # Loading turns this deprecated part into a tool's result, or into feedback.
            [message] = ModelMessagesTypeAdapter.dump_python([_load(message)], mode="json")
        turns += [_reply(message)] if message["kind"] == "response" else _request(message["parts"])
    return turns


def from_stored(turns: Iterable[Message]) -> list[ModelMessage]:
    """Also takes the Chat Completions turns that an import or another service wrote."""
    messages: list[ModelMessage] = []
    tool_names: dict[Any, str] = {}
    for turn in turns:
        if format_of(turn).name not in ("chat", "anthropic") or "role" not in turn or _has_tool_blocks(turn):
            raise InvalidMessage(
                "this conversation holds turns that are not in the Chat Completions shape. "
                "Give the Pydantic AI agent a conversation of its own."
            )
        try:
            message = _message(turn, tool_names)
        except ValidationError:
            # A cleared or shortened result no longer fits the type that its extras name.
            message = _message({key: turn[key] for key in turn if key != EXTRAS}, tool_names)
        if messages and message.kind == "request" and messages[-1].kind == "request":
            messages[-1].parts = [*messages[-1].parts, *message.parts]
        else:
            messages.append(message)
    return messages


def _request(parts: list[Json]) -> list[Message]:
    turns: list[Message] = []
    records: list[Json] = []
    for part in sorted(parts, key=lambda part: part["part_kind"] != "tool-return"):
        kind, content = part["part_kind"], part.get("content")
        turn: Message
        if kind == "tool-return":
            turn = {"role": "tool", "tool_call_id": part["tool_call_id"], **_result(part)}
        elif kind == "system-prompt":
            turn = _with({"role": "system", "content": content}, _rest(part, "part_kind", "content"))
        elif kind == "user-prompt":
            blocks = content if isinstance(content, str) else list(map(_block, part["content"]))
            turn = {"role": "user", "content": blocks}
        elif kind == "speech" or (isinstance(content, str) and content):
            turn = {"role": "user", "content": [_other(part)]}
        else:
            records.append(part)  # the library's own bookkeeping, which is no turn
            continue
        turns.append(turn)
    if records:
        turns = turns or [{"role": "user", "content": ""}]
        turns[-1][EXTRAS] = {**turns[-1].get(EXTRAS, {}), "records": records}
    return turns


def _result(part: Json) -> Json:
    content = part["content"]
    rest = _rest(part, "part_kind", "content", "tool_name", "tool_call_id")
    if _is_media(content):
        content, rest = [_block(content)], {**rest, "written_as": "one block"}
    elif isinstance(content, list) and any(map(_is_media, content)):
        content = [
            _block(item) if _is_media(item) or isinstance(item, str) else _data(item) for item in content
        ]
    elif not isinstance(content, str):
        content, rest = json.dumps(content, ensure_ascii=False), {**rest, "written_as": "json"}
    return _with({"content": content}, rest)


def _reply(message: Json) -> Message:
    blocks: list[Json] = []
    calls: list[Json] = []
    for place, part in enumerate(message["parts"]):
        if part["part_kind"] != "tool-call":
            blocks.append(_reply_block(part, message))
            continue
        rest = _rest(part, "part_kind", "tool_name", "args", "tool_call_id")
        if not isinstance(arguments := part["args"], str):
            arguments, rest["written_as"] = json.dumps(arguments or {}, ensure_ascii=False), "json"
        if later := sum(each["part_kind"] != "tool-call" for each in message["parts"][place:]):
            rest["blocks_after"] = later
        function = {"name": part["tool_name"], "arguments": arguments}
        calls.append(_with({"id": part["tool_call_id"], "type": "function", "function": function}, rest))
    is_text = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    turn: Message = {"role": "assistant", "content": blocks[0]["text"] if is_text else blocks or None}
    if calls:
        turn["tool_calls"] = calls
    if any(EXTRAS in each for each in (*blocks, *calls)):
        return _with(turn, {key: message[key] for key in _ORIGIN if message.get(key)})
    return turn


def _reply_block(part: Json, message: Json) -> Json:
    kind = part["part_kind"]
    if kind == "text":
        return _with({"type": "text", "text": part["content"]}, _rest(part, "part_kind", "content"))
    if kind == "thinking":
        # Claude checks what stood before its thinking, and Turnfold knows such a block by this type.
        is_claudes = part.get("provider_name") == "anthropic" or "claude" in (message["model_name"] or "")
        name = "thinking" if is_claudes and part.get("signature") else "reasoning"
        signature = {"signature": part["signature"]} if part.get("signature") else {}
        block = {"type": name, name: part["content"], **signature}
        return _with(block, _rest(part, "part_kind", "content", "signature"))
    if kind == "file":
        block = _block(part["content"])
        return _with(block, {**block.get(EXTRAS, {}), "part": _rest(part, "content")})
    return _other(part)


def _other(part: Json) -> Json:
    """Such as a provider's own tool call. Content is read as a result, since neither side said it."""
    field = next((name for name in ("content", "args", "transcript") if part.get(name)), "content")
    value = part.get(field)
    block: Json = {"type": "text", "text": value} if isinstance(value, str) else _data(value)
    extras = {**block.get(EXTRAS, {}), "part": _rest(part, field), "field": field}
    if field == "content":
        return {"type": "provider_result", "content": block["text"], EXTRAS: extras}
    return {**block, EXTRAS: extras}


def _data(value: Any) -> Json:
    return {"type": "text", "text": json.dumps(value, ensure_ascii=False), EXTRAS: {"written_as": "json"}}


def _block(item: str | Json) -> Json:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    kind = item["kind"]
    if kind == "binary":
        data = base64.b64encode(base64.urlsafe_b64decode(item["data"])).decode()
        url, family = f"data:{item['media_type']};base64,{data}", item["media_type"].partition("/")[0]
        name = _URL_BLOCKS.get(f"{family}-url")
        block = {"type": name, name: {"url": url}} if name else {"type": "file", "file": {"file_data": url}}
        return _with(block, _rest(item, "data"))
    if name := _URL_BLOCKS.get(kind):
        return _with({"type": name, name: {"url": item["url"]}}, _rest(item, "url"))
    if kind == "uploaded-file":
        return _with({"type": "file", "file": {"file_id": item["file_id"]}}, _rest(item, "file_id"))
    return _with({"type": "text", "text": item.get("content", "")}, _rest(item, "content"))


def _is_media(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.get("kind") in _MEDIA_KINDS
        and {"media_type", "identifier", "vendor_metadata"} <= value.keys()
    )


def _rest(fields: Json, *taken: str) -> Json:
    return {
        key: value
        for key, value in fields.items()
        if key not in (*taken, "timestamp") and value is not None and value != _DEFAULTS.get(key)
    }


def _with(stored: Json, extras: Json) -> Json:
    return {**stored, EXTRAS: extras} if extras else stored


def _has_tool_blocks(turn: Message) -> bool:
    return any(block.get("type") in ("tool_use", "tool_result") for block in format_of(turn).blocks(turn))


def _extras(stored: Json) -> Json:
    """A copy, without the blanks that a redaction leaves."""
    return {key: value for key, value in (stored.get(EXTRAS) or {}).items() if value is not None}


def _message(turn: Message, tool_names: dict[Any, str]) -> ModelMessage:
    role, content, extras = turn["role"], turn.get("content"), _extras(turn)
    if role == "assistant":
        parts = _reply_parts(turn)
        tool_names |= {part["tool_call_id"]: part["tool_name"] for part in parts if "tool_name" in part}
        message = {**extras, "kind": "response", "parts": parts}
    else:
        records = extras.pop("records", [])
        if role in ("tool", "function"):
            id = turn.get("tool_call_id", "")
            named = {"tool_name": tool_names.get(id) or turn.get("name", ""), "tool_call_id": id}
            content = _returned(content, extras.pop("written_as", None))
            parts = [{**extras, **named, "part_kind": "tool-return", "content": content}]
        elif role == "user":
            parts = _user_parts(content) if content or not records else []
        else:
            parts = [{**extras, "part_kind": "system-prompt", "content": format_of(turn).text(content)}]
        message = {"kind": "request", "parts": parts + records}
    return _load(message)


def _load(message: Json) -> ModelMessage:
    # The parser refuses a lone surrogate, and one in a stored turn would fail every later run.
    text = json.dumps([message], ensure_ascii=False).encode(errors="replace")
    return ModelMessagesTypeAdapter.validate_json(text)[0]


def _user_parts(content: Any) -> list[Json]:
    if not isinstance(content, list):
        return [{"part_kind": "user-prompt", "content": content or ""}]
    others = [_other_part(block) for block in content if "field" in _extras(block)]
    items = [_item(block) for block in content if "field" not in _extras(block)]
    return others + ([{"part_kind": "user-prompt", "content": items}] if items else [])


def _returned(content: Any, written_as: str | None) -> Any:
    if not isinstance(content, list):
        return _parsed(content) if written_as == "json" else content
    items = list(map(_item, content))
    return items[0] if written_as == "one block" and len(items) == 1 else items


def _reply_parts(turn: Message) -> list[Json]:
    content = turn.get("content") or turn.get("refusal") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    parts = list(map(_reply_part, blocks))
    for call in turn.get("tool_calls") or ():
        extras, function = _extras(call), call.get("function") or {}
        arguments = function.get("arguments")
        arguments = _parsed(arguments) if extras.pop("written_as", None) == "json" else arguments
        place = max(0, len(parts) - extras.pop("blocks_after", 0))
        named = {"tool_name": function.get("name", ""), "tool_call_id": call.get("id", "")}
        parts.insert(place, {**extras, **named, "part_kind": "tool-call", "args": arguments})
    return parts


def _reply_part(block: Json) -> Json:
    kind, extras = block.get("type"), _extras(block)
    if "field" in extras:
        return _other_part(block)
    if "part" in extras:
        return {**extras["part"], "content": _item(block)}
    if kind in ("thinking", "reasoning"):
        thought = {"content": block.get(kind, ""), "signature": block.get("signature")}
        return {**extras, **thought, "part_kind": "thinking"}
    return {**extras, "part_kind": "text", "content": _text(block)}


def _other_part(block: Json) -> Json:
    extras = _extras(block)
    text = block.get("content", block.get("text"))
    value = _parsed(text) if extras.get("written_as") == "json" else text
    return {**extras["part"], extras["field"]: value}


def _item(block: Json) -> Any:
    kind, extras = block.get("type", ""), _extras(block)
    extras.pop("part", None)
    inner = block.get(kind)
    if kind == "input_audio" and isinstance(inner, dict):
        return _binary(f"data:audio/{inner['format'].replace('mp3', 'mpeg')};base64,{inner['data']}", extras)
    if kind == "file" and isinstance(inner, dict) and "file_id" in inner:
        return {"kind": "uploaded-file", "provider_name": "openai", **extras, "file_id": inner["file_id"]}
    url = (inner.get("url") or inner.get("file_data")) if isinstance(inner, dict) else inner
    if kind in (*_URL_KINDS, "file") and isinstance(url, str):
        if url.startswith("data:") and ";base64," in url and extras.get("kind", "binary") == "binary":
            return _binary(url, extras)
        return {"kind": _URL_KINDS.get(kind, "document-url"), **extras, "url": url}
    if extras.get("written_as") == "json":
        return _parsed(block["text"])
    return {**extras, "content": _text(block)} if "kind" in extras else _text(block)


def _binary(url: str, extras: Json) -> Json:
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"kind": "binary", "media_type": media_type, **extras, "data": data}


def _text(block: Json) -> str:
    return CHAT.text(block)


def _parsed(text: Any) -> Any:
    """Text that was cleared or shortened is no longer JSON, and stays text."""
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return text
