"""Carries one request upstream and its answer back, for as long as the client listens."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import aiohttp
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnfold.formats import Message
from turnfold.server.errors import Refused, error_response
from turnfold.server.proxy.replies import StreamedReply, whole_reply
from turnfold.server.proxy.upstream import Headers, Upstream

_LARGEST_ANSWER = 2**27  # bytes
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)


class Call(NamedTuple):
    path: str
    body: bytes | None = None
    choices: int = 1
    own_headers: Callable[[], Headers] = list
    # Awaited before the client sees the end of the answer, with the reply if there is a whole one.
    conclude: Callable[[Message | None], Awaitable[None]] | None = None


class Relay(Response):
    def __init__(self, upstream: Upstream, call: Call) -> None:
        self._upstream, self._call = upstream, call
        self._is_concluded = False
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # Its deadline is moved to now when the client hangs up, which also ends the upstream's work.
            async with asyncio.timeout(None) as listening:
                watcher = asyncio.create_task(self._watch(receive, listening))
                try:
                    await self._relay(scope, receive, send)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not listening.expired():
                raise
        finally:
            await self._conclude(None)

    async def _watch(self, receive: Receive, listening: asyncio.Timeout) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not self._is_concluded:
            listening.reschedule(0)

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        upstream, call = self._upstream, self._call
        try:
            async with await upstream.send(call.path, call.body, scope["headers"]) as answer:
                if answer.status == 200 and answer.content_type == "text/event-stream":
                    return await self._stream(answer, send)
                body = bytearray()
                while data := await answer.content.readany():
                    body += data
                    if len(body) > _LARGEST_ANSWER:
                        raise _too_large()
        except (*_BROKEN, Refused) as error:
            await self._conclude(None)
            response = error_response(error if isinstance(error, Refused) else upstream.failure(error))
            response.raw_headers += call.own_headers()
            return await response(scope, receive, send)
        reply = whole_reply(bytes(body)) if answer.status == 200 else None
        shown = bytes(body) if reply else upstream.without_key(bytes(body))
        await self._conclude(reply)
        await self._start(answer, [(b"content-length", b"%d" % len(shown))], send)
        await send({"type": "http.response.body", "body": shown})

    async def _stream(self, answer: aiohttp.ClientResponse, send: Send) -> None:
        await self._start(answer, [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")], send)
        stream, size = StreamedReply(self._call.choices), 0
        try:
            while not stream.is_done and (data := await answer.content.readany()):
                if (size := size + len(data)) > _LARGEST_ANSWER:
                    raise _too_large()
                if passed := stream.feed(data):
                    passed = self._upstream.without_key(passed) if stream.has_failed else passed
                    await send({"type": "http.response.body", "body": passed, "more_body": True})
            reply, rest = stream.end()
        except (*_BROKEN, Refused) as error:
            # The status is long gone. SDKs raise this event, where a plain end would pass for a whole reply.
            failure = error if isinstance(error, Refused) else self._upstream.failure(error)
            reply, rest = None, b"data: %s\n\n" % error_response(failure).body
        await self._conclude(reply)
        await send(
            {"type": "http.response.body", "body": rest if reply else self._upstream.without_key(rest)}
        )
        # A connection serves again only if it was read to its end, which may lag the last event.
        if stream.is_done and not answer.content.at_eof():
            with contextlib.suppress(*_BROKEN):
                await asyncio.wait_for(answer.content.readany(), 1)

    async def _start(self, answer: aiohttp.ClientResponse, more: Headers, send: Send) -> None:
        headers = [*self._upstream.headers_of(answer), *more, *self._call.own_headers()]
        await send({"type": "http.response.start", "status": answer.status, "headers": headers})

    async def _conclude(self, reply: Message | None) -> None:
        if not self._is_concluded:
            self._is_concluded = True
            if self._call.conclude:
                await self._call.conclude(reply)


def _too_large() -> Refused:
    return Refused(502, "UpstreamError", f"the upstream's answer has over {_LARGEST_ANSWER:,} bytes.")
