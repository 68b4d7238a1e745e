"""What the proxy adds to the first token, against a bare FastAPI route, and many streams at once.

Alone, and smaller: python -m benchmarks.proxy CONVERSATIONS STREAMS [TURNS ...]
"""

import json
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import quote

from benchmarks.bare_route import BareServer, Caller
from benchmarks.harness import Model, Servers, chat, message, ratio, servers, sql
from benchmarks.upstream import HOLD, REPLY, Upstream
from turnfold import Turnfold
from turnfold.stack import Server
from turnfold.stack.process import HOST
from turnfold.storage import api_keys
from turnfold.tenants import Tenant

ROUNDS = 5  # exchanges that a folded conversation takes before the next fold is due
_PROMPT = {"role": "system", "content": message(-1, 200)["content"]}
_IN_USE = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND state <> 'idle'
    AND pid <> pg_backend_pid()
"""


class Stream:
    """A lean client, since a full one's own cost would hide the proxy's."""

    def __init__(self, port: int, key: str = "none") -> None:
        self._socket, self._key = socket.create_connection((HOST, port), 120), key
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.received = b""

    def request(self, messages: Sequence[object], agent: str = "benchmark") -> bytes:
        body = json.dumps({"model": "scripted", "stream": True, "messages": [_PROMPT, *messages]}).encode()
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {self._key}\r\n"
        return f"{head}User-Agent: {agent}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body

    def send(self, request: bytes) -> None:
        self.received = b""
        self._socket.sendall(request)

    def read_until(self, mark: bytes) -> None:
        while mark not in self.received:
            data = self._socket.recv(2**16)
            self.received += data
            assert data and self.received.startswith(b"HTTP/1.1 200"), self.received

    def read_to_end(self) -> None:
        self.read_until(b"\r\n0\r\n\r\n")

    def first_token_seconds(self, messages: Sequence[object]) -> float:
        request, began = self.request(messages), time.perf_counter()
        self.send(request)
        self.read_until(b"data:")
        seconds = time.perf_counter() - began
        self.read_to_end()
        assert b"x-turnfold-bypassed" not in self.received
        return seconds

    def close(self) -> None:
        self._socket.close()


def run(
    servers: Servers, conversations: int = 60, streams: int = 200, sizes: Sequence[int] = (200, 800, 3200)
) -> dict[str, Any]:
    url, tenant = servers.database(), Tenant("acme")
    with ExitStack() as stack:
        client = stack.enter_context(Turnfold(url, servers.redis.url))
        tf, key = client.tenant(tenant.name), client.run(api_keys.create(tenant))
        upstream = stack.enter_context(Upstream(servers.folder))
        env = {"TURNFOLD_UPSTREAM_URL": f"{upstream.url}/v1"}
        server = stack.enter_context(Server(servers.folder, url, servers.redis.url, env=env))
        bare_port = stack.enter_context(BareServer(servers.folder, url)).port

        chats = {size: _chats(max(2, conversations * sizes[0] // size), size) for size in sizes}
        with Model(0) as model, servers.worker(url, model, 4), closing(Stream(server.port, key)) as proxied:
            for history in (history for each in chats.values() for history in each):
                proxied.first_token_seconds(history)
                history.append(REPLY)
            for each in tf.conversations(limit=conversations * len(sizes)):
                tf.wait(each.id, timeout=None)
                tf.compact(each.id)
                tf.wait(each.id, timeout=None)
        tf.append("c", chat(20))
        sql(url, "ANALYZE")

        proxied, direct = Stream(server.port, key), Stream(upstream.port)
        bare = Caller(bare_port, f"/bare/{quote(tenant.key('c'))}", b"{}")
        with closing(proxied), closing(direct), closing(bare):
            results = {f"{size}_turns": _first_tokens(chats[size], proxied, direct, bare) for size in sizes}
        assert len(tf.conversations(limit=200)) == min(200, sum(map(len, chats.values())) + 1)
        return results | {"at_once": _at_once(streams, server.port, key, upstream.port, url)}


def _chats(count: int, size: int) -> list[list[dict[str, Any]]]:
    """Each is `size` turns long in the middle round."""
    shared = chat(size - ROUNDS - 3, start=2)
    return [[{"role": "user", "content": f"This is chat {n} of {size}."}, *shared] for n in range(count)]


def _first_tokens(
    chats: list[list[dict[str, Any]]], proxied: Stream, direct: Stream, bare: Caller
) -> dict[str, float]:
    times: dict[str, list[float]] = defaultdict(list)
    for number in range(ROUNDS):
        for history in chats:
            history.append(message(2 * number + 1))
        for name, stream in (("proxied", proxied), ("direct", direct)):
            times[name] += [stream.first_token_seconds(history) for history in chats]
        for _ in range(max(25, len(chats))):
            began = time.perf_counter()
            bare()
            times["bare"].append(time.perf_counter() - began)
        for history in chats:
            history.append(REPLY)
    ms = {f"{name}_ms": round(median(seconds) * 1000, 3) for name, seconds in times.items()}
    added, kilobytes = ms["proxied_ms"] - ms["direct_ms"], len(direct.request(chats[0])) // 1000
    return {
        "added_over_bare": ratio(added, ms["bare_ms"]),
        "added_microseconds_per_kilobyte": ratio(added * 1000, kilobytes),
        "kilobytes": kilobytes,
        **ms,
    }


def _at_once(count: int, port: int, key: str, upstream_port: int, url: str) -> dict[str, Any]:
    [(before,)] = sql(url, "SELECT count(*) FROM turnfold.turns")
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(Stream(port, key))) for _ in range(count)]
        began = time.perf_counter()
        for stream in streams:
            stream.send(stream.request([{"role": "user", "content": "hi"}], HOLD))
        for stream in streams:
            stream.read_until(b"data:")
        seconds, [(in_use,)] = time.perf_counter() - began, sql(url, _IN_USE)
        with closing(Stream(upstream_port)) as release:
            release.send(b"GET /release HTTP/1.1\r\n\r\n")
            for stream in streams:
                stream.read_to_end()
    [(after,)] = sql(url, "SELECT count(*) FROM turnfold.turns")
    return {
        "streams": count,
        "errors": sum(b"[DONE]" not in each.received or b"-bypassed" in each.received for each in streams),
        "turns_stored": after - before,
        "connections_in_use_meanwhile": in_use,
        "seconds_to_the_last_first_token": round(seconds, 2),
    }


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    numbers = list(map(int, sys.argv[1:]))
    with servers() as own:
        print(json.dumps(run(own, *numbers[:2], *filter(None, [numbers[2:]])), indent=2))
