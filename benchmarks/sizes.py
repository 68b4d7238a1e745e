"""What ten times the size costs in each public call, and how soon a size past a limit is refused."""

import asyncio
import base64
import itertools
import random
import re
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.harness import Servers, chat, message, ratio
from turnfold import AsyncTurnfold, LimitExceeded, Turnfold, compact_history, count_message
from turnfold.stack import Worker

MB = 2**20
REPEATS = 3
BUDGET = 2000  # less than any shape has at either size
Call = Callable[[], object]

_PROSE = " ".join(f"{message(n)['content']}." for n in range(400))
_IMAGE = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(MB * 3 // 16)).decode()
_ids = (f"c{n}" for n in itertools.count())


def user(content: object) -> dict[str, Any]:
    return {"role": "user", "content": content}


def prose(size: int) -> dict[str, Any]:
    return user((_PROSE * (size // len(_PROSE) + 1))[:size])


def turns(count: int) -> list[dict[str, Any]]:
    return (chat(100) * (count // 100 + 1))[:count]


# Each gives a conversation, and names the smaller of its two sizes.
SHAPES: dict[str, tuple[Callable[[int], list[dict[str, Any]]], int]] = {
    "characters": (lambda n: [prose(n), *chat(4, start=2)], 100_000),
    "combining_marks": (lambda n: [user("e" + "\u0301\u0316" * (n // 2)), *chat(4, start=2)], 25_000),
    "blocks": (lambda n: [user([{"type": "text", "text": f"Row {i}."} for i in range(n)]), *chat(4, 2)], 500),
    "images": (lambda n: [user([{"type": "image_url", "image_url": {"url": _IMAGE}}])] * n, 10),
    "turns": (turns, 300),
}


def run(servers: Servers) -> dict[str, Any]:
    url = servers.database()
    with Turnfold(url) as tf:
        tf.append("warm", chat(30))
        tf.context("warm", max_tokens=500)
        results: dict[str, Any] = {
            name: _compare(_calls(tf, make(size)), _calls(tf, make(10 * size))) | {"from": size}
            for name, (make, size) in SHAPES.items()
        }
        results["refusal_ms"] = _refusals(tf)
        results["longest_event_loop_stall_ms"] = asyncio.run(_stalls(url))
    results["fold"] = _folds(servers)
    return results


def _calls(tf: Turnfold, messages: list[dict[str, Any]]) -> dict[str, Callable[[], Call]]:
    """Each entry prepares a call, which alone is measured."""
    tf.append(id := next(_ids), messages)
    query = str(messages[0]["content"])[: tf.settings.max_query_length]

    def editing(edit: Callable[[str], object]) -> Call:
        tf.append(copy := next(_ids), messages)
        return lambda: edit(copy)

    def first_read() -> Call:
        tf.append(id, user("And now?"))
        tf.rewind(id, len(messages))  # the client forgets what it has worked out
        return lambda: tf.context(id, max_tokens=BUDGET)

    return {
        "append": lambda: lambda: tf.append(next(_ids), messages),
        "context": lambda: lambda: tf.context(id),
        "context_with_budget": first_read,
        "context_with_budget_again": lambda: lambda: tf.context(id, max_tokens=BUDGET),
        "history": lambda: lambda: tf.history(id),
        "search": lambda: lambda: tf.search(id, query),
        "compact": lambda: lambda: tf.compact(id),
        "redact": lambda: editing(lambda copy: tf.redact(copy, 1)),
        "rewind": lambda: editing(lambda copy: tf.rewind(copy, 0)),
        "delete": lambda: editing(tf.delete),
        "count_message": lambda: lambda: list(map(count_message, messages)),
        "compact_history": lambda: lambda: compact_history(messages, 3, 2, model="local"),
    }


def _compare(*sizes: dict[str, Callable[[], Call]]) -> dict[str, Any]:
    results = {}
    for name in sizes[0]:
        (small_ms, small_mb), (ms, mb) = (_measure(calls[name]) for calls in sizes)
        results[name] = {
            "ms": round(ms, 1),
            "mb": round(mb, 2),
            "time_ratio": ratio(ms, small_ms),
            "memory_ratio": ratio(mb, small_mb),
        }
    return results


def _measure(prepare: Callable[[], Call]) -> tuple[float, float]:
    """The least milliseconds, and Python's peak in megabytes. That leaves out libpq's copy of the rows."""
    times: list[float] = []
    start = time.perf_counter()
    while not times or (len(times) < REPEATS and time.perf_counter() - start < 0.15):
        times.append(_milliseconds(prepare()))
    call = prepare()
    tracemalloc.start()
    try:
        call()
        return min(times), tracemalloc.get_traced_memory()[1] / MB
    finally:
        tracemalloc.stop()


def _milliseconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def _folds(servers: Servers) -> dict[str, Any]:
    """From the end of `append` until `wait` returns, with the local summarizer."""
    url, results = servers.database(), {}
    with (
        Turnfold(url, servers.redis.url) as tf,
        Worker(servers.folder, url, servers.redis.url, env={"TURNFOLD_MODEL": "local"}),
    ):

        def fold(messages: list[dict[str, Any]]) -> float:
            tf.append(id := next(_ids), [*messages, *chat(22)])
            return _milliseconds(lambda: tf.wait(id))

        fold([])
        for name, (make, size) in SHAPES.items():
            small, large = fold(make(size)), fold(make(10 * size))
            results[name] = {"ms": round(large, 1), "time_ratio": ratio(large, small)}
    return results


def _refusals(tf: Turnfold) -> dict[str, float]:
    """By the setting that each refusal names."""
    limits, results = tf.settings, {}
    too_long, piece = user("x" * 2 * limits.max_message_bytes), prose(16 * MB)
    endless = user([])
    endless["content"].append(endless)
    calls: list[Call] = [
        lambda: tf.append("c", too_long),
        lambda: tf.append("c", [piece] * 1000),
        lambda: tf.append("c", [user("Hi.")] * 10 * limits.max_batch_messages),
        lambda: tf.append("c", endless),
        lambda: tf.context(too_long["content"]),
        lambda: tf.search("c", too_long["content"]),
    ]
    for call in calls:
        start = time.perf_counter()
        try:
            call()
        except LimitExceeded as error:
            results[re.findall(r"TURNFOLD_\w+", str(error))[0]] = round(
                (time.perf_counter() - start) * 1000, 2
            )
    assert len(results) == len(calls)
    return results


async def _stalls(url: str) -> dict[str, float]:
    async def longest_stall(call: Awaitable[object]) -> float:
        task, longest = asyncio.ensure_future(call), 0.0
        while not task.done():
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - start)
        task.result()
        return round(longest * 1000, 1)

    results = {}
    async with AsyncTurnfold(url) as tf:
        for name, messages in (("1_mb", [prose(MB)]), ("10_mb", [prose(10 * MB)]), ("turns", turns(5000))):
            id = next(_ids)
            results |= {
                f"append_{name}": await longest_stall(tf.append(id, [*messages, user("Well?")])),
                f"search_{name}": await longest_stall(tf.search(id, "harbor permit")),
                f"context_{name}": await longest_stall(tf.context(id, max_tokens=BUDGET)),
                f"history_{name}": await longest_stall(tf.history(id)),
            }
    return results
