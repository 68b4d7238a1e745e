"""Our own connections against SQLAlchemy's QueuePool, on the statement behind `context`.

SQLAlchemy gets its fastest settings: autocommit, no reset on return, and prepared statements. "raw" uses only
its pool, with a kept cursor and binary rows as ours has.
"""

import asyncio
import os
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from statistics import median
from typing import Any

from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks.harness import Model, Servers, async_medians, chat, medians, percentile, ratio, sql
from turnfold import AsyncTurnfold, Turnfold
from turnfold.settings import Settings
from turnfold.storage.database import AsyncDatabase, Database, drive, drive_async
from turnfold.storage.statement import Rows, Statement
from turnfold.storage.views import read_view

COUNT = 2000
CONNECTIONS, THREADS = 8, 32
DEADLINE, PATIENCE = 1, 8  # seconds: what a statement is allowed, and how long we watch it
KINDS = ("ours", "raw", "raw_pre_ping", "driver_sql", "driver_sql_pre_ping")
BACKEND = Statement("SELECT pg_backend_pid()")

Execute = Callable[[Statement], Rows]


def run(servers: Servers) -> dict[str, Any]:
    url = servers.database()
    with Turnfold(url, servers.redis.url) as tf:
        with Model(0) as model, servers.worker(url, model, 1):
            tf.append("c", chat(21))
            tf.wait("c")
        tf.append("c", chat(10, start=22))
        with _contenders(url) as all_:
            reads = {kind: lambda n, each=each: drive(read_view("c"), each) for kind, each in all_.items()}
            times = {"sync": medians({**reads, "context": lambda n: tf.context("c")}, COUNT)}
            crowded = _crowded(all_)
    times["async"] = asyncio.run(_async_times(url))
    # The rest of `context` is the same whichever way its statement runs.
    ratios = {
        client: {kind: ratio(ms["context"] - ms["ours"] + ms[kind], ms["context"]) for kind in KINDS[1:]}
        for client, ms in times.items()
    }
    return {
        "context_over_ours": ratios,
        "milliseconds": times,
        "crowded": crowded,
        "import_milliseconds": _imports(),
        "after_the_server_closed_a_connection": _try_each(url, lambda each: _after_close(url, each)),
        "after_fork": _try_each(url, _after_fork),
        "in_a_second_event_loop": {kind: _outcome(_two_loops, url, kind) for kind in ("ours", "raw")},
        "against_a_frozen_server": _frozen(servers, url),
    }


def _engine(create: Callable[..., Any], url: str, kind: str, seconds: float) -> Any:
    return create(
        url.replace("://", "+psycopg://", 1),
        isolation_level="AUTOCOMMIT",
        pool_size=CONNECTIONS,
        max_overflow=0,
        pool_reset_on_return=None,
        pool_use_lifo=True,
        pool_pre_ping=kind.endswith("pre_ping"),
        connect_args={"prepare_threshold": 0, "options": f"-c statement_timeout={seconds * 1000}"},
    )


def _cursor(connection: Any) -> Any:
    if "cursor" not in connection.info:
        connection.info["cursor"] = connection.driver_connection.cursor()
    return connection.info["cursor"]


def _sync(url: str, kind: str, seconds: float) -> tuple[Execute, Callable[[], None]]:
    if kind == "ours":
        database = Database(Settings(database_url=url, statement_seconds=seconds), CONNECTIONS)
        return database.execute, database.close
    engine = _engine(create_engine, url, kind, seconds)

    def raw(statement: Statement) -> Rows:
        with closing(engine.raw_connection()) as connection:
            return list(_cursor(connection).execute(statement.sql, statement.params, binary=True).fetchall())

    def driver_sql(statement: Statement) -> Rows:
        with engine.connect() as connection:
            return list(connection.exec_driver_sql(statement.sql, statement.params).all())

    return raw if kind.startswith("raw") else driver_sql, engine.dispose


def _async(
    url: str, kind: str
) -> tuple[Callable[[Statement], Awaitable[Rows]], Callable[[], Awaitable[None]]]:
    if kind == "ours":
        database = AsyncDatabase(Settings(database_url=url), CONNECTIONS)
        return database.execute, lambda: asyncio.to_thread(database.close)
    engine = _engine(create_async_engine, url, kind, 30)

    async def raw(statement: Statement) -> Rows:
        with closing(await engine.raw_connection()) as connection:
            cursor = await _cursor(connection).execute(statement.sql, statement.params, binary=True)
            return list(await cursor.fetchall())

    async def driver_sql(statement: Statement) -> Rows:
        async with engine.connect() as connection:
            return list((await connection.exec_driver_sql(statement.sql, statement.params)).all())

    return raw if kind.startswith("raw") else driver_sql, engine.dispose


@contextmanager
def _contenders(url: str, seconds: float = 30) -> Iterator[dict[str, Execute]]:
    made = {kind: _sync(url, kind, seconds) for kind in KINDS}
    try:
        yield {kind: execute for kind, (execute, _) in made.items()}
    finally:
        for _, close in made.values():
            close()


async def _async_times(url: str) -> dict[str, float]:
    made = {kind: _async(url, kind) for kind in KINDS}
    reads = {kind: lambda n, each=each: drive_async(read_view("c"), each) for kind, (each, _) in made.items()}
    async with AsyncTurnfold(url) as tf:
        times = await async_medians({**reads, "context": lambda n: tf.context("c")}, COUNT)
    for _, close in made.values():
        await close()
    return times


def _crowded(contenders: dict[str, Execute], rounds: int = 3, seconds: float = 1.5) -> dict[str, Any]:
    """More threads than connections. Each figure is the median of rounds that take turns."""

    def read_until(execute: Execute, end: float) -> list[float]:
        times = []
        while (began := time.perf_counter()) < end:
            drive(read_view("c"), execute)
            times.append((time.perf_counter() - began) * 1000)
        return times

    def measure(execute: Execute) -> dict[str, float]:
        end = time.perf_counter() + seconds
        with ThreadPoolExecutor(THREADS) as threads:
            each = list(threads.map(read_until, [execute] * THREADS, [end] * THREADS))
        times = [ms for thread in each for ms in thread]
        return {
            "reads_per_second": len(times) / seconds,
            "p50_ms": median(times),
            "p99_ms": percentile(times, 0.99),
            "longest_ms": max(times),
            "fewest_reads_of_a_thread": min(map(len, each)),
            "most_reads_of_a_thread": max(map(len, each)),
        }

    kinds = ("ours", "raw", "driver_sql")
    _, *found = ({kind: measure(contenders[kind]) for kind in kinds} for _ in range(rounds + 1))
    return {
        kind: {name: round(median(each[kind][name] for each in found), 1) for name in found[0][kind]}
        for kind in kinds
    }


def _imports() -> dict[str, float]:
    def seconds(code: str) -> float:
        timed = f"import time; began = time.perf_counter(); {code}; print(time.perf_counter() - began)"
        return float(subprocess.check_output([sys.executable, "-c", timed]))

    engine = "import turnfold, sqlalchemy; sqlalchemy.create_engine('postgresql+psycopg://')"
    ours, theirs = zip(*((seconds("import turnfold"), seconds(engine)) for _ in range(7)), strict=True)
    return {"ours": round(median(ours) * 1000), "with_an_engine": round(median(theirs) * 1000)}


def _outcome(check: Callable[..., object], *arguments: object) -> str:
    try:
        return str(check(*arguments))
    except Exception as error:
        return f"raises {type(error).__name__}"


def _try_each(url: str, check: Callable[[Execute], str]) -> dict[str, str]:
    with _contenders(url) as contenders:
        return {kind: _outcome(check, execute) for kind, execute in contenders.items()}


def _after_close(url: str, execute: Execute) -> str:
    sql(url, "SELECT pg_terminate_backend(%s, 5000)", tuple(execute(BACKEND)[0]))
    execute(BACKEND)
    return "works"


def _after_fork(execute: Execute) -> str:
    parents = execute(BACKEND)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        code = 2
        try:
            code = int(execute(BACKEND) == parents)
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return ("works", "shares the parent's connection", "fails")[code]


def _two_loops(url: str, kind: str) -> str:
    execute, close = _async(url, kind)

    async def crowd() -> list[Any]:
        return await asyncio.gather(*(execute(BACKEND) for _ in range(THREADS)), return_exceptions=True)

    errors = [result for _ in range(2) for result in asyncio.run(crowd()) if isinstance(result, Exception)]
    asyncio.run(close())
    return f"{len(errors)} of {THREADS} calls raise {type(errors[0]).__name__}" if errors else "works"


def _frozen(servers: Servers, url: str) -> dict[str, str]:
    """SQLAlchemy has no deadline of its own, so it is given the server's `statement_timeout`."""
    ended: dict[str, str] = {}

    def wait(kind: str, execute: Execute) -> None:
        ended[kind] = f"{_outcome(execute, BACKEND)} after {time.monotonic() - began:.1f} s"

    with _contenders(url, DEADLINE) as contenders:
        for execute in contenders.values():
            execute(BACKEND)
        threads = [threading.Thread(target=wait, args=each) for each in contenders.items()]
        servers.postgres.freeze()
        try:
            began = time.monotonic()
            for thread in threads:
                thread.start()
            time.sleep(PATIENCE)
            return {kind: ended.get(kind, f"still waits after {PATIENCE} s") for kind in KINDS}
        finally:
            servers.postgres.thaw()
            for thread in threads:
                thread.join()
