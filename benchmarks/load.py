"""Thirty-two clients at once, and what steady appends do to the conversation rows."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.harness import Servers, chat, percentile, sql
from turnfold import AsyncTurnfold, Turnfold

CLIENTS = 32
TURNS_EACH = 400
MESSAGES = chat(20)
_TABLE = """
SELECT pg_relation_size(relid), pg_indexes_size(relid), n_tup_upd, n_tup_hot_upd
FROM pg_stat_user_tables WHERE relname = 'conversations'
"""


def run(servers: Servers) -> dict[str, Any]:
    url = servers.database()
    return {"threads": _threads(url), "async": asyncio.run(_tasks(url)), "bloat": _bloat(servers.database())}


def _threads(url: str) -> dict[str, float]:
    """A turn is an append and a read, of a conversation with up to 20 turns."""

    def client(number: int) -> list[float]:
        times = []
        for n in range(TURNS_EACH):
            id, began = f"thread-{number}-{n // 20}", time.perf_counter()
            tf.append(id, MESSAGES[n % 20])
            tf.context(id)
            times.append(time.perf_counter() - began)
        return times

    with Turnfold(url) as tf, ThreadPoolExecutor(CLIENTS) as threads:
        began = time.perf_counter()
        return _rates(list(threads.map(client, range(CLIENTS))), began)


async def _tasks(url: str) -> dict[str, float]:
    async def client(number: int) -> list[float]:
        times = []
        for n in range(TURNS_EACH):
            id, began = f"task-{number}-{n // 20}", time.perf_counter()
            await tf.append(id, MESSAGES[n % 20])
            await tf.context(id)
            times.append(time.perf_counter() - began)
        return times

    async with AsyncTurnfold(url) as tf:
        began = time.perf_counter()
        return _rates(await asyncio.gather(*map(client, range(CLIENTS))), began)


def _rates(clients: list[list[float]], began: float) -> dict[str, float]:
    times = [seconds for client in clients for seconds in client]
    return {
        "turns_per_second": round(len(times) / (time.perf_counter() - began)),
        "p50_ms": round(percentile(times, 0.5) * 1000, 1),
        "p99_ms": round(percentile(times, 0.99) * 1000, 1),
    }


def _bloat(url: str) -> dict[str, Any]:
    """With autovacuum off, only updates in place can keep the table from growing."""
    sql(url, "ALTER TABLE turnfold.conversations SET (autovacuum_enabled = false)")
    sizes = {}
    for done, count in ((10_000, 10_000), (50_000, 40_000)):
        with Turnfold(url) as tf:
            for n in range(count):
                tf.append(f"c{n % 200}", MESSAGES[n % 20])
        time.sleep(1)  # a backend reports its counts as it exits
        [(table, indexes, updates, in_place)] = sql(url, _TABLE)
        sizes[f"kilobytes_after_{done}"] = (table + indexes) // 1024
    return {**sizes, "share_in_place": round(in_place / updates, 4)}
