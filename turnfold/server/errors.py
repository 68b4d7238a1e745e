"""Errors as responses, in the shape that OpenAI's clients read too: `{"error": {"type", "message"}}`."""

import math
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from turnfold import errors
from turnfold.server.replies import json_response

_STATUS: dict[type, int] = {
    errors.UnknownConversation: 404,
    errors.UnknownTurn: 404,
    errors.UnknownFact: 404,
    errors.KeyConflict: 409,
    errors.ConversationChanged: 409,
    errors.ConversationExists: 409,
    errors.UserConflict: 409,
    errors.UnrelatedHistory: 409,
    errors.InvalidMessage: 422,
    errors.InvalidPolicy: 422,
    errors.BudgetExceeded: 422,
    errors.WaitTimeout: 409,  # clients would repeat a 408 or a 504 by themselves
    errors.StorageUnavailable: 503,
    errors.TurnfoldError: 500,
}
_MAX_PROBLEMS = 3


class Refused(HTTPException):
    """An error of the server's own. Those of the client keep their class."""

    def __init__(
        self, status: int, type: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.type = type


def too_many(message: str, seconds: float) -> Refused:
    wait = math.ceil(seconds)
    return Refused(429, "RateLimited", f"{message} Try again in {wait} s.", {"Retry-After": str(wait)})


def error_response(error: Exception, **more: Any) -> Response:
    status = 500
    headers: Mapping[str, str] | None = None
    if isinstance(error, Refused):
        status, kind, message, headers = error.status_code, error.type, error.detail, error.headers
    elif isinstance(error, HTTPException):
        status, kind, headers = error.status_code, "UnknownRoute", error.headers
        message = "no route has this path; see /openapi.json. In an id, write a slash as %2F."
    elif isinstance(error, RequestValidationError):
        status, kind, message = 422, errors.InvalidMessage.__name__, _problems(error)
    elif isinstance(error, errors.TurnfoldError):
        status = next(_STATUS[each] for each in type(error).__mro__ if each in _STATUS)
        kind, message = type(error).__name__, str(error)
        if isinstance(error, errors.BudgetExceeded):
            more |= {"budget": error.budget, "needed": error.needed, "protected": error.protected}
    else:
        kind, message = "InternalError", "the server failed. Its log says where."
    return json_response({"error": {"type": kind, "message": message, **more}}, status, headers)


async def handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        error = _wrong_method(request)
    return error_response(error)


def _wrong_method(request: Request) -> Refused:
    """Starlette names the methods of only the first route that has the path."""
    routes = iter_route_contexts(request.app.routes)
    of_path = [route for route in routes if route.path_regex.match(request.scope["path"])]
    allowed = ", ".join(sorted({method for route in of_path for method in route.methods or ()}))
    return Refused(405, "UnknownRoute", f"this path takes only {allowed}.", {"Allow": allowed})


def _problems(error: RequestValidationError) -> str:
    """Says where and what, and leaves out the value, which may be a message."""
    lines = []
    for problem in error.errors()[:_MAX_PROBLEMS]:
        source, *steps = problem["loc"]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:40]}" for step in steps)
        where = f"{place.lstrip('.')} in the {source}" if place else f"the {source}"
        cause = problem["msg"].removeprefix("Value error, ")
        lines.append(f"{where}: {cause[:1].lower()}{cause[1:]}")
    return f"{'; '.join(lines)}. See /openapi.json. Nothing was changed."
