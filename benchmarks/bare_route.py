"""What the server is compared with: a bare FastAPI route that does the same SELECT, and a lean caller."""

import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import psycopg
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from turnfold.server.running import listen, server_for
from turnfold.settings import Settings
from turnfold.stack import Server
from turnfold.stack.process import HOST, Child

READ = "SELECT message FROM turnfold.turns WHERE conversation_id = %s AND seq > %s ORDER BY seq"


class Options(BaseModel):
    after: int = 0


def bare_app(database_url: str) -> FastAPI:
    """It has no key, limit or pool, and skips FastAPI's slow `jsonable_encoder`."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with await psycopg.AsyncConnection.connect(database_url, autocommit=True) as app.state.database:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/bare/{key}")
    async def bare(key: str, options: Options) -> Response:
        rows = await (await app.state.database.execute(READ, (key, options.after))).fetchall()
        return JSONResponse({"messages": [message for (message,) in rows]})

    @app.get("/health")
    async def health() -> None:
        pass

    return app


class BareServer(Server):
    """`POST /bare/{key}` with `{"after": N}`, in a process of its own as `Server` is."""

    def __init__(self, folder: Path, database_url: str) -> None:
        super().__init__(folder / "bare", database_url, "")

    def _spawn(self) -> Child:
        arguments = [self._env["TURNFOLD_DATABASE_URL"], self.port]
        return self._popen([sys.executable, "-m", "benchmarks.bare_route", *arguments], self._env)


class Caller:
    """One request, sent again and again on one connection. A full client's cost would hide the server's."""

    def __init__(self, port: int, path: str, body: bytes, key: str = "none") -> None:
        head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {key}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        self._request = head.encode() + body
        self._socket = socket.create_connection((HOST, port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lines = self._socket.makefile("rb")

    def __call__(self, _: int = 0) -> bytes:
        self._socket.sendall(self._request)
        status, length = self._lines.readline(), 0
        while (line := self._lines.readline()).strip():
            if line.startswith(b"content-length:"):
                length = int(line[15:])
        body = self._lines.read(length)
        assert b" 200 " in status, body
        return body

    def close(self) -> None:
        self._lines.close()
        self._socket.close()


if __name__ == "__main__":
    app, port = bare_app(sys.argv[1]), int(sys.argv[2])
    server_for(app, Settings()).run([listen(HOST, port)])  # the same uvicorn, set up alike
