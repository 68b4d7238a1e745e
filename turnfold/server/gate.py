"""What every request passes before a route sees it, and before any of its body is read."""

import time

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnfold.errors import TurnfoldError
from turnfold.server.errors import Refused, error_response, too_many
from turnfold.server.keyring import Caller, Keyring, unauthorized
from turnfold.server.rates import Rate
from turnfold.settings import Settings
from turnfold.worker import logs

CALLER = "turnfold.caller"
_OPEN = frozenset({"/", "/health", "/openapi.json", "/inspector"})
_PAGE_FILES = "/inspector/"
_PROXIED = ("/v1/chat/completions", "/v1/models")  # these work while Postgres is down


def is_open(path: str) -> bool:
    """Any other path needs a key, whether or not its route asks for the caller."""
    return path in _OPEN or path.startswith(_PAGE_FILES)


class Gate:
    def __init__(self, app: ASGIApp, keyring: Keyring, settings: Settings) -> None:
        self._app, self._keyring, self._settings = app, keyring, settings
        self._requests = Rate(settings.requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_answered = False

        async def sending(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            await send(message)

        try:
            headers = dict(scope["headers"])
            # As it was sent, so that an encoded slash stays inside its id. `routing.Name` decodes that.
            scope["path"] = scope["raw_path"].decode("latin-1")
            if not is_open(scope["path"]):
                scope[CALLER] = await self._admit(scope, headers.get(b"authorization", b""))
            await self._app(scope, self._limited(receive, headers.get(b"content-length")), sending)
        except ClientDisconnect:
            pass
        except Exception as error:
            # Not raised again: uvicorn would log its words, which may quote a message.
            if not isinstance(error, Refused | TurnfoldError):
                logs.bug(error, route=getattr(scope.get("route"), "name", None))
            if not has_answered:
                await error_response(error)(scope, receive, send)

    async def _admit(self, scope: Scope, authorization: bytes) -> Caller:
        scheme, _, secret = authorization.decode("latin-1").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise unauthorized("send a key as `Authorization: Bearer KEY`. `turnfold key create` makes one.")
        address, is_proxied = (scope.get("client") or ("",))[0], scope["path"].startswith(_PROXIED)
        caller = await self._keyring.verify(secret.strip(), address, even_lately=is_proxied)
        now = time.monotonic()
        if wait := self._requests.wait(caller.key_id, now):
            limit = f"{self._settings.requests_per_minute:,} a minute (TURNFOLD_REQUESTS_PER_MINUTE)"
            raise too_many(f"this key has made too many requests; the limit is {limit}.", wait)
        self._requests.spend(caller.key_id, now)
        return caller

    def _limited(self, receive: Receive, length: bytes | None) -> Receive:
        room = self._settings.max_body_bytes
        if length is not None and int(length) > room:
            raise self._too_large()

        async def receiving() -> Message:
            nonlocal room
            message = await receive()
            if (room := room - len(message.get("body", b""))) < 0:
                raise self._too_large()
            return message

        return receiving

    def _too_large(self) -> Refused:
        limit = f"{self._settings.max_body_bytes:,} bytes (TURNFOLD_MAX_BODY_BYTES)"
        return Refused(
            413, "LimitExceeded", f"the body is too large; the limit is {limit}. Nothing was changed."
        )
