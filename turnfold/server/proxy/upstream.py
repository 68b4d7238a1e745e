"""The endpoint behind the proxy: its address, what of a request it sees, and what of its answer goes back."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import aiohttp
from yarl import URL

from turnfold.errors import InvalidSettings
from turnfold.server.errors import Refused
from turnfold.settings import Settings

Headers = list[tuple[bytes, bytes]]

# Both are lists of what may pass, so that no credential does under a name that we did not think of.
_REQUEST_HEADERS = frozenset(
    {b"accept", b"user-agent", b"openai-beta", b"anthropic-beta", b"x-client-request-id"}
    | {b"http-referer", b"x-title", b"traceparent"}
)
_RESPONSE_HEADERS = (
    *(b"content-type", b"retry-after", b"x-should-retry", b"x-ratelimit-", b"x-request-id", b"request-id"),
    *(b"openai-processing-ms", b"openai-model", b"openai-version"),
)
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 4  # servers commonly close an idle connection after 5
_ENTRA_TOKEN = "eyJ"  # how every JWT begins
_SHORTEST_SECRET = 8  # a local server's key is a word like "none", which ordinary text has too
_HIDDEN = b"[upstream key]"
_MASKED = re.compile(rb"(?<![\w-])([\w-]{0,64})(?:\*{3,}+|\.\.\.)([\w-]{0,64})")


class Upstream:
    def __init__(self, settings: Settings) -> None:
        key = settings.upstream_key or ""
        if not (key.isascii() and key.isprintable()):
            raise InvalidSettings("TURNFOLD_UPSTREAM_KEY holds a character that no key has. Copy it again.")
        try:
            url = urlsplit(settings.upstream_url or "")
            if not url.hostname or url.port == 0 or (url.username is not None and key):
                raise ValueError
            path = url.path.rstrip("/").removesuffix("/chat/completions")
            self._base = str(URL(url._replace(path=path, query="", fragment="").geturl())).rstrip("/")
        except ValueError:
            raise InvalidSettings(
                "TURNFOLD_UPSTREAM_URL is not a URL like https://api.openai.com/v1, "
                "or holds a password although TURNFOLD_UPSTREAM_KEY is set."
            ) from None
        query = dict(parse_qsl(url.query))
        self._query = f"?{url.query}" if url.query else ""
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        if key and "api-version" in query and not key.startswith(_ENTRA_TOKEN):
            self._headers["api-key"] = key  # Azure's
        given = [key, unquote(url.password or ""), *(value for name, value in query.items() if "key" in name)]
        secrets = [secret for secret in given if len(secret) >= _SHORTEST_SECRET]
        self._secrets = [
            spelling.encode()
            for secret in secrets
            for spelling in {secret, quote(secret, safe=""), json.dumps(secret)[1:-1].replace("/", r"\/")}
        ]
        self._seconds = settings.upstream_seconds

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made on first use, since it needs the event loop."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=self._seconds),
        )

    async def send(
        self, path: str, body: bytes | None, headers: Iterable[tuple[bytes, bytes]]
    ) -> aiohttp.ClientResponse:
        """`path` is percent-encoded already. The caller closes the response."""
        passed = {
            name.decode(): value.decode()
            for name, value in headers
            if name in _REQUEST_HEADERS and value.isascii()
        }
        if body is not None:
            passed["content-type"] = "application/json"
        response = await self._session.request(
            "GET" if body is None else "POST",
            URL(f"{self._base}{path}{self._query}", encoded=True),
            data=body,
            headers=passed | self._headers,
            allow_redirects=False,
        )
        if 300 <= response.status < 400:
            response.close()
            raise Refused(
                502,
                "UpstreamError",
                f"the upstream answered with a redirect ({response.status}), and none is followed. "
                "Set TURNFOLD_UPSTREAM_URL to the address that it leads to.",
            )
        return response

    def failure(self, error: Exception) -> Refused:
        """Only the error's type is told: its text can hold the address or a header."""
        if isinstance(error, aiohttp.SocketTimeoutError):
            message = f"the upstream was silent for {self._seconds:g} s (TURNFOLD_UPSTREAM_SECONDS)."
            return Refused(504, "UpstreamTimeout", message)
        return Refused(
            502,
            "UpstreamError",
            f"the connection to the upstream failed ({type(error).__name__}). "
            "Check TURNFOLD_UPSTREAM_URL, and that the endpoint is up.",
        )

    def headers_of(self, response: aiohttp.ClientResponse) -> Headers:
        named = [(name.lower(), value) for name, value in response.raw_headers]
        return [
            (name, self.without_key(value)) for name, value in named if name.startswith(_RESPONSE_HEADERS)
        ]

    def without_key(self, data: bytes) -> bytes:
        """For errors, which may also quote the key's ends, with stars or dots between them."""
        for secret in self._secrets:
            data = data.replace(secret, _HIDDEN)
        return _MASKED.sub(self._unless_key, data) if self._secrets else data

    async def close(self) -> None:
        await self._session.close()

    def _unless_key(self, found: re.Match[bytes]) -> bytes:
        start, end = found.groups()
        is_key = any(secret.startswith(start) and secret.endswith(end) for secret in self._secrets)
        return _HIDDEN if is_key and len(start + end) >= 4 else found[0]
