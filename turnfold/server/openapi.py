"""Adds to FastAPI's document what the gate and the error handlers do for every route."""

import json
from typing import Any

from turnfold.server.gate import is_open

DESCRIPTION = (
    "Background compaction for long AI conversations. Append each message, and ask for the context before "
    "each model call. Each operation is named as the Python client's method is. A key opens one tenant."
)
_KEY = {"type": "http", "scheme": "bearer", "description": "From `turnfold key create --tenant NAME`."}
_OF_BUDGET = {"type": "integer", "description": "Tokens. Only `BudgetExceeded` has it."}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["type", "message"],
            "properties": {
                "type": {"type": "string", "description": "The kind, such as `KeyConflict`."},
                "message": {"type": "string", "description": "The cause and the way out."},
                **dict.fromkeys(("budget", "needed", "protected"), _OF_BUDGET),
            },
        }
    },
}
_FAILURES = {
    "401": "The key is missing, unknown or revoked.",
    "403": "This key may not do that.",
    "404": "There is no such thing.",
    "409": "It is at odds with what is stored.",
    "413": "The body is too large.",
    "422": "An argument was refused.",
    "429": "Too many requests. See `Retry-After`.",
    "503": "Postgres is unavailable.",
}


def complete(document: dict[str, Any]) -> dict[str, Any]:
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    for schema in schemas.values():
        for member in schema.get("properties", {}).values():
            _tidy(member)
    schemas["Error"] = _ERROR
    components["securitySchemes"] = {"key": _KEY}
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    components["responses"] = {
        f"Error{status}": {"description": meaning, "content": content}
        for status, meaning in _FAILURES.items()
    }
    failures = {status: {"$ref": f"#/components/responses/Error{status}"} for status in _FAILURES}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if is_open(path) else [{"key": []}]
            operation["responses"].pop("422", None)
            if not is_open(path):
                operation["responses"] = dict(sorted((failures | operation["responses"]).items()))
    return document


def _tidy(member: dict[str, Any]) -> None:
    member.pop("title", None)  # it only repeats the name
    # openapi-typescript would make a member with a default a required one.
    if (default := member.pop("default", None)) is not None:
        member["description"] = f"{member.get('description', '')} Default: {json.dumps(default)}.".lstrip()
