"""An endpoint that streams one reply and parses no request, so that its own time is next to none."""

import asyncio
import contextlib
import sys
from pathlib import Path

from benchmarks.harness import message
from tests.support.upstream import DONE, event
from turnfold.stack import Server
from turnfold.stack.process import HOST, Child

REPLY = message(0)
HOLD = "hold"  # as a User-Agent: the stream stops after its first token, until a GET of /release
_FIRST, *_LATER = [event({"content": f"{word} "}) for word in REPLY["content"].split()]
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_released = asyncio.Event()


class Upstream(Server):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "upstream", "", "")

    def _spawn(self) -> Child:
        return self._popen([sys.executable, "-m", "benchmarks.upstream", self.port], self._env)


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
            if head.startswith(b"get /release"):
                _released.set()
            writer.write(_HEAD + _chunk(_FIRST))
            # No model gives its second token with its first.
            await (_released.wait() if f"user-agent: {HOLD}".encode() in head else asyncio.sleep(0.003))
            writer.write(b"".join(map(_chunk, [*_LATER, event({}, "stop"), DONE, b""])))


async def _main() -> None:
    server = await asyncio.start_server(_serve, HOST, int(sys.argv[1]), backlog=1024, limit=2**24)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
