"""What recall adds to a request, against a bare indexed SELECT: python -m benchmarks.recall"""

import json
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from statistics import mean, median, quantiles
from typing import Any
from uuid import UUID, uuid4

import psycopg

from benchmarks import recall_text
from turnfold import Turnfold
from turnfold.migrations import migrate
from turnfold.settings import Settings
from turnfold.stack import Postgres, Redis, scratch_folder
from turnfold.storage import index
from turnfold.storage.database import Database
from turnfold.storage.statement import Statement

SHORT, LONG = 2_000, 100_000
OTHERS, OTHER_TURNS = 500, 60
ROOM = 2_000
FOLD = 11
QUERIES = 300
BARE = "SELECT tokens FROM turnfold.turns WHERE conversation_id = %s AND seq = %s"


def run() -> dict[str, Any]:
    with (
        scratch_folder() as folder,
        Postgres(folder / "pg", durable=False) as pg,
        Redis(folder / "redis") as redis,
    ):
        migrate(pg.url)
        database = Database(Settings.load(database_url=pg.url))
        try:
            with Turnfold(pg.url, redis.url) as tf, psycopg.connect(pg.url, autocommit=True) as connection:
                folds = _fill(tf, database)
                connection.execute("VACUUM ANALYZE")
                return _measure(tf, database, connection) | {
                    "index_ms_per_fold": round(mean(folds) * 1000, 2),
                    "index_bytes_per_turn": _index_bytes(connection) // (SHORT + LONG + OTHERS * OTHER_TURNS),
                }
        finally:
            database.close()


def _fill(tf: Turnfold, database: Database) -> list[float]:
    """Indexes the short conversation fold by fold, and returns how long each took."""
    for id, count in [*((f"other-{n}", OTHER_TURNS) for n in range(OTHERS)), ("long", LONG)]:
        database.run(index.index_turns(id, _write(tf, database, id, count), count))
    lease, turns = _write(tf, database, "short", SHORT), tf.history("short")
    folds = [turns[at : at + FOLD] for at in range(0, SHORT, FOLD)]
    return [_seconds(partial(database.run, index.index_turns("short", lease, f[-1].seq, f))) for f in folds]


def _write(tf: Turnfold, database: Database, id: str, count: int) -> UUID:
    for at, turns in groupby(recall_text.turns(count, id), key=lambda turn: turn.created_at):
        tf.append(id, [turn.message for turn in turns], at=at)
    lease = uuid4()
    database.execute(Statement("UPDATE turnfold.conversations SET lease = %s WHERE id = %s", (lease, id)))
    return lease


def _measure(tf: Turnfold, database: Database, connection: psycopg.Connection[Any]) -> dict[str, Any]:
    """Takes turns between the kinds of call, so that a busy machine slows them all alike."""
    rng = random.Random(0)

    def bare(query: str, prepare: bool) -> object:
        return connection.execute(BARE, ("short", rng.randint(1, SHORT)), prepare=prepare).fetchall()

    def recall(query: str, id: str) -> object:
        return database.run(index.recall(id, query, room=ROOM, present=()))

    calls: dict[str, Callable[[str], object]] = {
        "bare": partial(bare, prepare=False),
        "bare_prepared": partial(bare, prepare=True),
        "recall_2k": partial(recall, id="short"),
        "recall_100k": partial(recall, id="long"),
        "search_2k": partial(tf.search, "short"),
        "search_100k": partial(tf.search, "long"),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(QUERIES // 30):
        queries = [recall_text.sentence(rng, rng.randint(6, 14)) for _ in range(30)]
        for name, call in calls.items():
            times[name] += [_seconds(partial(call, query)) for query in queries]
    typical = {name: median(seconds) for name, seconds in times.items()}
    return {
        "recall_2k_over_bare": round(typical["recall_2k"] / typical["bare"], 1),
        "recall_2k_over_bare_prepared": round(typical["recall_2k"] / typical["bare_prepared"], 1),
        "recall_100k_over_2k": round(typical["recall_100k"] / typical["recall_2k"], 2),
        "milliseconds": {name: _spread(seconds) for name, seconds in times.items()},
    }


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _spread(seconds: Sequence[float]) -> dict[str, float]:
    return {"p50": round(median(seconds) * 1000, 3), "p95": round(quantiles(seconds, n=20)[-1] * 1000, 3)}


def _index_bytes(connection: psycopg.Connection[Any]) -> int:
    tables = [f"turnfold.index_{name}" for name in ("outlines", "batches", "postings")]
    [(size,)] = connection.execute(
        "SELECT sum(pg_total_relation_size(t)) FROM unnest(%s::text[]) t", (tables,)
    )
    return int(size)


if __name__ == "__main__":
    print(json.dumps(run(), indent=2))
