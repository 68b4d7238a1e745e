"""The servers, text and timing that the benchmarks share."""

import itertools
import json
import random
import subprocess
import sys
import time
import urllib.request
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psycopg

from tests.support.servers import Postgres, Redis
from turnfold.migrations import migrate
from turnfold.stack import Worker, scratch_folder
from turnfold.text.tokens import truncate_text

_SENTENCES = (
    "I think the {0} for the {1} should be ready once the {2} has been checked.",
    "Could you explain how the {0} affects the {1} when the {2} changes?",
    "The {0} looked fine last week, although the {1} still depends on the {2}.",
    "We compared the {0} with the {1} and wrote down what the {2} would need.",
    "It may help to look at the {0} first, then the {1}, and finally the {2}.",
)
_NOUNS = """budget schedule invoice warehouse contract garden kitchen report server ticket flight
recipe lesson meeting design window engine supplier delivery photo course account printer
camera library network bicycle holiday project survey permit harbor museum battery blanket
concert station vaccine novel bridge""".split()  # noqa: SIM905
_numbers = itertools.count()


def message(n: int, tokens: int = 60) -> dict[str, Any]:
    """The same for the same `n`. Odd ones are the user's."""
    rng = random.Random(n)
    text = " ".join(rng.choice(_SENTENCES).format(*rng.sample(_NOUNS, 3)) for _ in range(tokens // 12 + 1))
    return {"role": "user" if n % 2 else "assistant", "content": truncate_text(text, tokens)}


def chat(count: int, start: int = 1) -> list[dict[str, Any]]:
    return [message(n) for n in range(start, start + count)]


@dataclass
class Servers:
    folder: Path
    postgres: Postgres
    redis: Redis

    def database(self) -> str:
        """A new, migrated database, with an empty queue."""
        name = f"bench_{next(_numbers)}"
        sql(self.postgres.url, f"CREATE DATABASE {name}")
        migrate(self.postgres.url_of(name))
        self.redis.flush()
        return self.postgres.url_of(name)

    def worker(self, url: str, model: "Model", slots: int) -> Worker:
        env = {"OPENAI_BASE_URL": model.url, "TURNFOLD_MODEL": "scripted", "TURNFOLD_CONCURRENCY": slots}
        return Worker(self.folder, url, self.redis.url, env=env)


@contextmanager
def servers() -> Iterator[Servers]:
    """Postgres is durable, as in production: every commit waits for the disk."""
    settings = {"shared_buffers": "2GB", "max_wal_size": "8GB"}
    with (
        scratch_folder() as folder,
        Postgres(folder / "postgres", settings=settings) as postgres,
        Redis(folder / "redis") as redis,
    ):
        yield Servers(folder, postgres, redis)


class Model:
    """The scripted model, in a process of its own."""

    def __init__(self, seconds: float) -> None:
        command = [sys.executable, "-m", "benchmarks.model_server", str(seconds)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout is not None
        self.url = f"http://127.0.0.1:{int(self._process.stdout.readline())}/v1"

    def totals(self) -> dict[str, int]:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as reply:
            return dict(json.load(reply))

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()


def sql(url: str, query: str, params: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, params)
        return cursor.fetchall() if cursor.description else []


def medians(calls: Mapping[str, Callable[[int], object]], count: int, burst: int = 25) -> dict[str, float]:
    """Milliseconds. Calls take turns in bursts, so noise falls on all alike. The first burst warms up."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for start in range(0, count, burst):
        for name, call in calls.items():
            for n in range(start, start + burst):
                began = time.perf_counter()
                call(n)
                times[name].append(time.perf_counter() - began)
    return {name: round(median(seconds[burst:]) * 1000, 4) for name, seconds in times.items()}


async def async_medians(
    calls: Mapping[str, Callable[[int], Awaitable[object]]], count: int, burst: int = 25
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for start in range(0, count, burst):
        for name, call in calls.items():
            for n in range(start, start + burst):
                began = time.perf_counter()
                await call(n)
                times[name].append(time.perf_counter() - began)
    return {name: round(median(seconds[burst:]) * 1000, 4) for name, seconds in times.items()}


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def ratio(a: float, b: float) -> float:
    return round(a / b, 2)
