"""The proxy's part of the OpenAPI document. Of a body, it has only what the proxy reads."""

from typing import Any

from turnfold.formats import CHAT
from turnfold.server.proxy.options import BYPASSED, CONVERSATION, DESCRIPTIONS, LEFT_OUT

_ANY: dict[str, Any] = {"application/json": {"schema": {}}}
_FROM_UPSTREAM = {
    "description": "An error of the proxy's own, or the upstream's as it came.",
    "content": _ANY,
}
_ROLE = {"type": "string", "enum": list(CHAT.roles)}
_MESSAGE = {
    "type": "object",
    "required": ["role"],
    "properties": {"role": _ROLE},
    "additionalProperties": True,
}
_BODY = {
    "type": "object",
    "required": ["messages"],
    "properties": {"messages": {"type": "array", "minItems": 1, "items": _MESSAGE}},
    "additionalProperties": True,
}
_TEXT = {"type": "string"}

MODELS: dict[str, Any] = {"responses": {"default": _FROM_UPSTREAM}}
COMPLETIONS: dict[str, Any] = {
    "parameters": [
        {"name": name, "in": "header", "description": text, "schema": _TEXT}
        for name, text in DESCRIPTIONS.items()
    ],
    "requestBody": {"required": True, "content": {"application/json": {"schema": _BODY}}},
    "responses": {
        "200": {
            "description": "The upstream's answer, as it came.",
            "headers": {
                CONVERSATION: {"description": "Where the history is stored.", "schema": _TEXT},
                LEFT_OUT: {
                    "description": "How many turns were neither summarized nor sent.",
                    "schema": _TEXT,
                },
                BYPASSED: {"description": "Why the request went on as it came.", "schema": _TEXT},
            },
            "content": {**_ANY, "text/event-stream": {"schema": _TEXT}},
        },
        "default": _FROM_UPSTREAM,
    },
}
