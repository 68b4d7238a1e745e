"""`context` and `append` against bare psycopg, and against the Agents SDK's SQLAlchemySession.

Each also goes through a tenant.
"""

import asyncio
import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from agents.extensions.memory import SQLAlchemySession
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks.harness import Model, Servers, async_medians, chat, medians, message, ratio, sql
from turnfold import AsyncTurnfold, Turnfold

COUNT = 1000
READ = "SELECT message FROM turnfold.turns WHERE conversation_id = %s AND seq > %s ORDER BY seq"
INSERT = "INSERT INTO bare VALUES (%s, %s, now(), %s)"
TURN = message(1)
TENANT = "acme"


def run(servers: Servers) -> dict[str, Any]:
    url, redis_url = servers.database(), servers.redis.url
    sql(url, "CREATE TABLE bare (id text, seq int, at timestamptz, message json, PRIMARY KEY (id, seq))")
    with Turnfold(url, redis_url) as tf:
        with Model(0) as model, servers.worker(url, model, 1):
            for each in (tf, tf.tenant(TENANT)):
                each.append("c", chat(21))
                each.wait("c")
        for each in (tf, tf.tenant(TENANT)):
            each.append("c", chat(10, start=22))  # a summary and 20 turns: the most that a healthy read loads
        twenty = chat(20)
        for n in range(COUNT):
            for client in ("sync", "async"):
                tf.append(f"{client}-full-{n}", twenty)
        results = {"sync": _sync(tf, url), "async": asyncio.run(_async(url, redis_url))}
    # Without the wait for the disk, which hides the cost of everything else.
    unsynced = make_conninfo(url, options="-c synchronous_commit=off")
    with Turnfold(unsynced) as tf, psycopg.connect(unsynced, autocommit=True) as bare:
        results["no_disk_wait"] = medians(
            {
                "bare_insert": lambda n: bare.execute(INSERT, (f"u{n // 20}", n, json.dumps(TURN))),
                "append": lambda n: tf.append(f"u{n // 20}", TURN),
                "tenant_append": lambda n: tf.tenant(TENANT).append(f"u{n // 20}", TURN),
                "user_append": lambda n: tf.tenant(TENANT).append(f"v{n // 20}", TURN, user="ada"),
            },
            COUNT,
        )
    ratios = {}
    for client, ms in results.items():
        for name, base in (
            ("context", "bare_read"),
            ("append", "bare_insert"),
            ("append_crossing", "bare_insert"),
            ("tenant_context", "bare_read"),
            ("tenant_append", "bare_insert"),
            ("user_append", "bare_insert"),
        ):
            if name in ms:
                ratios[f"{client}_{name}_over_bare"] = ratio(ms[name], ms[base])
        for name in ("context", "append"):
            if name in ms:
                ratios[f"{client}_tenant_{name}_over_default"] = ratio(ms[f"tenant_{name}"], ms[name])
    ms = results["async"]
    for name in ("context", "append"):
        peer = min(value for key, value in ms.items() if key.startswith(f"session_{name}"))
        ratios[f"session_over_{name}"] = ratio(peer, ms[name])
    return {"ratios": ratios, "round_trips": _round_trips(url, redis_url), "milliseconds": results}


def _sync(tf: Turnfold, url: str) -> dict[str, float]:
    with psycopg.connect(url, autocommit=True) as bare:
        assert [row[0] for row in bare.execute(READ, ("c", 11))] == tf.context("c").messages[1:]
        calls: dict[str, Callable[[int], object]] = {
            "bare_read": lambda n: bare.execute(READ, ("c", 11)).fetchall(),
            "context": lambda n: tf.context("c"),
            "context_with_budget": lambda n: tf.context("c", max_tokens=8000),
            "bare_insert": lambda n: bare.execute(INSERT, (f"s{n // 20}", n, json.dumps(TURN))),
            "append": lambda n: tf.append(f"s{n // 20}", TURN),
            "append_crossing": lambda n: tf.append(f"sync-full-{n}", TURN),
            "tenant_context": lambda n: tf.tenant(TENANT).context("c"),
            "tenant_append": lambda n: tf.tenant(TENANT).append(f"s{n // 20}", TURN),
        }
        return medians(calls, COUNT)


async def _async(url: str, redis_url: str) -> dict[str, float]:
    async with (
        AsyncTurnfold(url, redis_url) as tf,
        await psycopg.AsyncConnection.connect(url, autocommit=True) as bare,
    ):

        async def read(n: int) -> object:
            return await (await bare.execute(READ, ("c", 11))).fetchall()

        calls: dict[str, Any] = {
            "bare_read": read,
            "context": lambda n: tf.context("c"),
            "bare_insert": lambda n: bare.execute(INSERT, (f"a{n // 20}", n, json.dumps(TURN))),
            "append": lambda n: tf.append(f"a{n // 20}", TURN),
            "append_crossing": lambda n: tf.append(f"async-full-{n}", TURN),
            "tenant_context": lambda n: tf.tenant(TENANT).context("c"),
            "tenant_append": lambda n: tf.tenant(TENANT).append(f"a{n // 20}", TURN),
        }
        # The peer gets both drivers, and is judged by its faster one.
        engines = {
            name: create_async_engine(url.replace("://", f"+{name}://", 1)) for name in ("asyncpg", "psycopg")
        }
        for name, engine in engines.items():
            reader = SQLAlchemySession(f"read-{name}", engine=engine, create_tables=True)
            await reader.add_items(chat(31))
            writers = [SQLAlchemySession(f"{name}-{n}", engine=engine) for n in range(COUNT // 20)]
            calls[f"session_context_{name}"] = lambda n, reader=reader: reader.get_items(limit=20)
            calls[f"session_append_{name}"] = lambda n, writers=writers: writers[n // 20].add_items([TURN])
        try:
            return await async_medians(calls, COUNT)
        finally:
            for engine in engines.values():
                await engine.dispose()


def _round_trips(url: str, redis_url: str) -> dict[str, int]:
    """Counts, in a relay on the wire, how often the client speaks and then waits for Postgres."""
    trips = 0

    def relay(listener: socket.socket) -> None:
        nonlocal trips
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=pump, args=(server, client), daemon=True).start()
            while data := client.recv(1 << 20):
                trips += 1
                server.sendall(data)

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                sink.sendall(data)

    port = int(str(conninfo_to_dict(url)["port"]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        with Turnfold(make_conninfo(url, port=listener.getsockname()[1]), redis_url) as tf:
            tf.append("wire", chat(19))
            tf.context("c")  # a connection's first use of a statement also prepares it
            calls: dict[str, Callable[[], object]] = {
                "append": lambda: tf.append("wire", TURN),
                "append_crossing": lambda: tf.append("wire", TURN),
                "context": lambda: tf.context("c"),
                "tenant_append": lambda: tf.tenant(TENANT).append("wire", TURN),
                "tenant_context": lambda: tf.tenant(TENANT).context("c"),
            }
            counts = {}
            for name, call in calls.items():
                before = trips
                call()
                counts[name] = trips - before
    return counts
