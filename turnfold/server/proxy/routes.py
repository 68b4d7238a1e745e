"""The proxy's routes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Request, Response

from turnfold.errors import BudgetExceeded, InvalidMessage, StorageUnavailable, TurnfoldError
from turnfold.formats import Message
from turnfold.server.access import writer
from turnfold.server.bodies import read_json
from turnfold.server.errors import Refused, error_response
from turnfold.server.proxy import description
from turnfold.server.proxy.exchange import Exchange
from turnfold.server.proxy.options import BYPASSED, CONVERSATION, LEFT_OUT, as_header, read_options
from turnfold.server.proxy.outage import Outage
from turnfold.server.proxy.relay import Call, Relay
from turnfold.server.proxy.upstream import Headers, Upstream
from turnfold.server.replies import encode
from turnfold.server.routing import Name
from turnfold.settings import Settings
from turnfold.worker import logs

_COMPLETIONS = "/chat/completions"
_STORAGE_IS_DOWN = (BYPASSED.lower().encode(), b"storage-unavailable")
_INLINE_BYTES = 2**18  # digesting a larger history would hold up the other requests


class _Proxy(NamedTuple):
    upstream: Upstream
    outage: Outage
    busy: dict[str, Exchange]


def prepare(app: FastAPI, settings: Settings) -> None:
    """Before the server starts, which would report a bad setting as a traceback."""
    app.state.proxy = _Proxy(Upstream(settings), Outage(settings), {}) if settings.upstream_url else None


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    if proxy := app.state.proxy:
        proxy.outage.close()
        await proxy.upstream.close()


router = APIRouter(prefix="/v1", tags=["proxy"], lifespan=_lifespan)


@router.post(_COMPLETIONS, openapi_extra=description.COMPLETIONS)
async def chat_completions(request: Request) -> Response:
    """OpenAI's Chat Completions. Stores what is new, and sends the compacted context upstream."""
    try:
        return await _completion(request)
    except TurnfoldError as error:
        return _as_openai_would(error)


@router.post("/responses", include_in_schema=False)
async def responses(request: Request) -> Response:
    """Some clients go here by default."""
    await writer(request)
    advice = "In Vercel's AI SDK, use `openai.chat(model)`; in LangChain, pass `use_responses_api=False`."
    raise Refused(404, "UnknownRoute", f"only Chat Completions is proxied, not the Responses API. {advice}")


@router.get("/models", openapi_extra=description.MODELS)
async def models(request: Request) -> Response:
    """The upstream's models."""
    await writer(request)
    return Relay(_proxy_of(request).upstream, Call("/models"))


@router.get("/models/{model:path}", openapi_extra=description.MODELS)
async def model(request: Request, model: Name) -> Response:
    """One of the upstream's models."""
    await writer(request)
    # The upstream's key may open other routes there, which a caller must not reach.
    if {"", ".", ".."} & set(model.replace("\\", "/").split("/")) or "%" in model:
        raise Refused(404, "UnknownRoute", "that is no model's name; GET /v1/models lists them.")
    return Relay(_proxy_of(request).upstream, Call(f"/models/{quote(model, safe=':@')}"))


async def _completion(request: Request) -> Response:
    caller, proxy = await writer(request), _proxy_of(request)
    options, raw = read_options(request.scope["headers"]), await request.body()
    body = await read_json(request)
    if not isinstance(body, dict):
        raise InvalidMessage("the body is not a JSON object; expected one with `model` and `messages`.")
    choices = body["n"] if isinstance(body.get("n"), int) else 1

    def as_it_came(headers: Iterable[tuple[bytes, bytes]] = ()) -> Response:
        return Relay(proxy.upstream, Call(_COMPLETIONS, raw, choices, lambda: list(headers)))

    def read() -> Exchange:
        return Exchange(caller.client, options, body.get("messages"), proxy.busy)

    exchange = await asyncio.to_thread(read) if len(raw) > _INLINE_BYTES else read()
    if not exchange.history.turns:
        return as_it_came()
    if caller.storage_is_down:
        return as_it_came([_STORAGE_IS_DOWN])
    try:
        messages, left_out = await proxy.outage.unless_down(exchange.begin())
        # With no valid message, the upstream is the one to say what is wrong.
        compacted = await _encoded({**body, "messages": messages}) if messages else raw
    except BaseException as error:
        exchange.release()
        if not isinstance(error, StorageUnavailable):
            raise
        logs.event("proxy_bypassed", logging.WARNING, error=str(error))
        return as_it_came([_STORAGE_IS_DOWN])

    def own_headers() -> Headers:
        values = {CONVERSATION: as_header(exchange.conversation or ""), LEFT_OUT: left_out}
        return [(name.lower().encode(), str(value).encode()) for name, value in values.items() if value]

    async def conclude(reply: Message | None) -> None:
        try:
            if reply is not None:
                await proxy.outage.unless_down(exchange.finish(reply))
        except TurnfoldError as error:
            # The client has paid for the reply. Its next request brings it again, in the history.
            logs.event("proxy_reply_not_stored", logging.WARNING, error=type(error).__name__)
        finally:
            exchange.release()

    return Relay(proxy.upstream, Call(_COMPLETIONS, compacted, choices, own_headers, conclude))


def _proxy_of(request: Request) -> _Proxy:
    proxy: _Proxy | None = request.app.state.proxy
    if not proxy:
        advice = "Set TURNFOLD_UPSTREAM_URL and TURNFOLD_UPSTREAM_KEY, and start the server again."
        raise Refused(404, "NoUpstream", f"this server has no upstream. {advice}")
    return proxy


async def _encoded(body: dict[str, Any]) -> bytes:
    try:
        return await encode(body)
    except ValueError:
        raise InvalidMessage("the body holds a number too large for JSON.") from None


def _as_openai_would(error: TurnfoldError) -> Response:
    """Clients expect 400 for a bad request, know one code for a context that is too long, and retry a 409."""
    code = {"code": "context_length_exceeded"} if isinstance(error, BudgetExceeded) else {}
    response = error_response(error, **code)
    if response.status_code == 422:
        response.status_code = 400
    if response.status_code < 500:
        response.headers["x-should-retry"] = "false"
    return response
