"""What routers are made of: `APIRouter(route_class=JsonRoute)`, with `id: Name` for a name in the path."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from fastapi import Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import AfterValidator

from turnfold.errors import InvalidMessage
from turnfold.server.bodies import read_json

_MAX_MEMBERS = 100  # Pydantic would take its time to name each of a million
_JSON = (b"content-type", b"application/json")


def decoded(segment: str) -> str:
    try:
        return unquote_to_bytes(segment.encode("latin-1")).decode()
    except UnicodeError:
        raise ValueError("expected percent-encoded UTF-8") from None


Name = Annotated[
    str, Path(min_length=1, description="Percent-encoded, slashes included."), AfterValidator(decoded)
]


class _ParsedRequest(Request):
    parsed: Any = None

    async def json(self) -> Any:
        return self.parsed


class JsonRoute(APIRoute):
    """Its body is parsed by `read_json`, whatever type it claims: `curl -d` calls it a form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        has_body, has_parameters = self.body_field is not None, bool(self.dependant.query_params)

        async def handle_parsed(request: Request) -> Response:
            # Otherwise `redact?copies=true` would succeed, and leave the copies.
            if request.scope["query_string"] and not has_parameters:
                advice = "Put its options in the JSON body; see" if has_body else "See"
                raise InvalidMessage(
                    f"this route takes no query string. {advice} /openapi.json. Nothing was changed."
                )
            if not has_body:
                return await handle(request)
            request.scope["headers"] = [_JSON, *request.scope["headers"]]
            request = _ParsedRequest(request.scope, request.receive)
            if await request.body():
                request.parsed = await read_json(request)
            if isinstance(request.parsed, dict) and len(request.parsed) > _MAX_MEMBERS:
                raise InvalidMessage("the body has unknown members. See /openapi.json. Nothing was changed.")
            return await handle(request)

        return handle_parsed
