"""LangChain's messages as turns, in the Chat Completions shape, and back."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from turnfold.errors import InvalidMessage
from turnfold.formats import Message

EXTRAS = "langchain"  # the key for what Chat Completions has no place for
_BYTES = "__bytes__"
_ROLE = "__openai_role__"
# Providers read these to translate content blocks. The rest of the metadata is usage and headers.
_METADATA = ("model_provider", "output_version")


def to_stored(message: BaseMessage) -> Message:
    stored: Message = {"role": _role(message), "content": _encoded(message.content)}
    if message.name:
        stored["name"] = message.name
    # `parsed` is the application's own object, and no provider is sent it.
    skipped = {"parsed", _ROLE}
    extras: dict[str, Any] = {}
    if isinstance(message, AIMessage):
        calls = [(c, json.dumps(_encoded(c["args"]), ensure_ascii=False)) for c in message.tool_calls]
        broken = [(c, c.get("args") or "") for c in message.invalid_tool_calls]
        if calls or broken:
            skipped.add("tool_calls")
            stored["tool_calls"] = [
                {
                    "id": call.get("id"),
                    "type": "function",
                    "function": {"name": call["name"], "arguments": text},
                }
                for call, text in (*calls, *broken)
            ]
        metadata = {
            key: message.response_metadata[key] for key in _METADATA if key in message.response_metadata
        }
        if metadata and isinstance(message.content, list):
            extras["response_metadata"] = metadata
        if message.id and message.id.startswith("msg_"):  # the provider's own, which it wants back
            extras["id"] = message.id
    elif isinstance(message, ToolMessage):
        stored["tool_call_id"] = message.tool_call_id
        if message.status != "success":
            extras["status"] = message.status
    more = {k: v for k, v in message.additional_kwargs.items() if v is not None and k not in skipped}
    if more:
        extras["additional_kwargs"] = _encoded(more)
    return {**stored, EXTRAS: extras} if extras else stored


def from_stored(stored: Message) -> BaseMessage:
    """Also takes the Chat Completions turns that an import or another service wrote."""
    role = stored.get("role")
    fields = {"content": _decoded(stored.get("content")) or "", **_decoded(stored.get(EXTRAS, {}))}
    if "name" in stored:
        fields["name"] = stored["name"]
    if role == "user":
        return HumanMessage(**fields)
    if role == "assistant":
        calls = [_call(call) for call in stored.get("tool_calls") or ()]
        return AIMessage(
            **fields,
            tool_calls=[call for call in calls if isinstance(call["args"], dict)],
            invalid_tool_calls=[{**call, "error": None} for call in calls if isinstance(call["args"], str)],
        )
    if role == "tool":
        return ToolMessage(**fields, tool_call_id=stored.get("tool_call_id", ""))
    if role == "function":
        return FunctionMessage(**{"name": "", **fields})
    if role == "developer":
        fields["additional_kwargs"] = {**fields.get("additional_kwargs", {}), _ROLE: role}
    if role in ("system", "developer"):
        return SystemMessage(**fields)
    raise InvalidMessage(
        "this conversation holds Responses items, which LangChain has no message for. "
        "Give the LangChain agent a conversation of its own."
    )


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return {"human": "user", "ai": "assistant"}.get(message.role, message.role)
    if isinstance(message, SystemMessage):
        return str(message.additional_kwargs.get(_ROLE, "system"))
    roles = {HumanMessage: "user", AIMessage: "assistant", ToolMessage: "tool", FunctionMessage: "function"}
    return next((role for kind, role in roles.items() if isinstance(message, kind)), message.type)


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function") or {}
    text = function.get("arguments", "")
    try:
        arguments = json.loads(text) if isinstance(text, str) else text
    except ValueError:
        arguments = None
    args = _decoded(arguments) if isinstance(arguments, dict) else str(text)
    return {"id": call.get("id"), "name": function.get("name"), "args": args}


def _encoded(value: Any) -> Any:
    """Some providers put bytes in a block, such as a signature or an image."""
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {key: _encoded(item) for key, item in value.items()}
    return [_encoded(item) for item in value] if isinstance(value, list | tuple) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        if len(value) == 1 and isinstance(value.get(_BYTES), str):
            try:
                return base64.b64decode(value[_BYTES], validate=True)
            except ValueError:
                return value
        return {key: _decoded(item) for key, item in value.items()}
    return [_decoded(item) for item in value] if isinstance(value, list) else value
