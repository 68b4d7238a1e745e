"""Reads with a query, by words and by meaning: python -m benchmarks.recall"""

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
from turnfold import Policy, Turnfold
from turnfold.encoders.configured import load
from turnfold.migrations import migrate
from turnfold.settings import Settings
from turnfold.stack import Postgres, Redis, Worker, scratch_folder
from turnfold.storage import index, vectors
from turnfold.storage.database import Database
from turnfold.storage.statement import Statement

SHORT, LONG = 2_000, 100_000
OTHERS, OTHER_TURNS = 500, 60
ROOM = 1_000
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
                with Worker(folder, pg.url, redis.url, env={"TURNFOLD_MODEL": "local"}):
                    _fold(tf, connection)
                words_bytes = _index_bytes(connection)
                encoding = _encode(database)
                connection.execute("VACUUM ANALYZE")
                return _measure(tf, connection) | {
                    "index_ms_per_fold": round(mean(folds) * 1000, 2),
                    "encoding_ms_per_turn": round(encoding * 1000, 2),
                    "index_bytes_per_turn": words_bytes // (SHORT + LONG + OTHERS * OTHER_TURNS),
                }
        finally:
            database.close()


def _fill(tf: Turnfold, database: Database) -> list[float]:
    """Indexes the short conversation fold by fold, and returns how long each took."""
    tf.set_policy(Policy(threshold=10 * LONG, token_threshold=2**30))
    for id, count in [*((f"other-{n}", OTHER_TURNS) for n in range(OTHERS)), ("long", LONG)]:
        database.run(index.index_turns(id, _write(tf, database, id, count), count))
    lease, turns = _write(tf, database, "short", SHORT), tf.history("short")
    folds = [turns[at : at + FOLD] for at in range(0, SHORT, FOLD)]
    return [_seconds(partial(database.run, index.index_turns("short", lease, f[-1].seq, f))) for f in folds]


def _write(tf: Turnfold, database: Database, id: str, count: int) -> UUID:
    for at, turns in groupby(recall_text.turns(count, id), key=lambda turn: turn.created_at):
        tf.append(id, [turn.message for turn in turns], at=at)
    return _lease(database, id)


def _lease(database: Database, id: str) -> UUID:
    lease = uuid4()
    database.execute(Statement("UPDATE turnfold.conversations SET lease = %s WHERE id = %s", (lease, id)))
    return lease


def _fold(tf: Turnfold, connection: psycopg.Connection[Any]) -> None:
    """Summarizing so many turns is slow, so they are dropped. A read then starts from the newest ten."""
    connection.execute("UPDATE turnfold.conversations SET lease = NULL")
    tf.set_policy(Policy("dropping", steps=["drop_oldest"]))
    for id in ("short", "long"):
        tf.append(id, {"role": "user", "content": "Go on."}, policy="dropping")
        tf.wait(id, None)


def _encode(database: Database) -> float:
    """Returns the seconds a turn. The long conversation gets random vectors, which read no faster."""
    encoder, rng = load("local", download=True), random.Random(0)
    encode = partial(vectors.encode_turns, encoder=encoder, seconds=3600)
    seconds = _seconds(partial(database.run, encode("short", _lease(database, "short"))))
    encoder.encode = lambda texts: rng.randbytes(len(texts) * encoder.width)
    database.run(encode("long", _lease(database, "long")))
    return seconds / SHORT


def _measure(tf: Turnfold, connection: psycopg.Connection[Any]) -> dict[str, Any]:
    """Takes turns between the kinds of call, so that a busy machine slows them all alike."""
    rng, semantic = random.Random(0), Turnfold(tf.settings.database_url, encoder="local")

    def bare(query: str) -> object:
        return connection.execute(BARE, ("short", rng.randint(1, SHORT)), prepare=False).fetchall()

    def read(client: Turnfold, id: str, query: str) -> object:
        return client.context(id, query=query, max_tokens=8000, recall_tokens=ROOM)

    calls: dict[str, Callable[[str], object]] = {"bare": bare, "no_query": lambda query: tf.context("short")}
    for way, client in (("words", tf), ("meaning", semantic)):
        for size, id in (("2k", "short"), ("100k", "long")):
            assert read(client, id, "my baba").report.matched_by.endswith(way)
            calls[f"{way}_{size}"] = partial(read, client, id)
            calls[f"search_{way}_{size}"] = partial(client.search, id)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(QUERIES // 30):
        queries = [recall_text.sentence(rng, rng.randint(6, 14)) for _ in range(30)]
        for name, call in calls.items():
            times[name] += [_seconds(partial(call, query)) for query in queries]
    typical = {name: median(seconds) for name, seconds in times.items()}
    semantic.close()
    pairs = [
        ("words_2k", "bare"),
        ("words_100k", "words_2k"),
        ("meaning_2k", "words_2k"),
        ("meaning_100k", "meaning_2k"),
    ]
    return {
        **{f"{a}_over_{b}": round(typical[a] / typical[b], 2) for a, b in pairs},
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
