"""Reads across a user's conversations, against one long conversation of the same turns.

python -m benchmarks.user_scope [--most N] [FILE ...]

With no file it measures speed. With files of labelled questions, as `turnfold eval` reads them, it measures
recall: each sitting becomes a conversation. TURNFOLD_ENCODER applies to both.
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby, product
from pathlib import Path
from statistics import mean, median
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import psycopg

from benchmarks import recall_text
from tests.support import ROOT
from turnfold import Turn, Turnfold
from turnfold.evaluation.loading import load_samples
from turnfold.evaluation.scoring import Prompt
from turnfold.messages.text import plain_text
from turnfold.migrations import migrate
from turnfold.stack import Postgres, Redis, Worker, scratch_folder
from turnfold.transfer.records import ReadOptions

CONVERSATIONS, TURNS, QUERIES = 500, 10, 200
BUDGETS = (2000, 4000)


@contextmanager
def _stack() -> Iterator[Turnfold]:
    with (
        scratch_folder() as folder,
        Postgres(folder / "pg", durable=False) as pg,
        Redis(folder / "redis") as redis,
    ):
        migrate(pg.url)
        with (
            Worker(folder, pg.url, redis.url, env={"TURNFOLD_MODEL": "local", "PYTHONPATH": ROOT}),
            Turnfold(pg.url, redis.url) as tf,
        ):
            yield tf


def _store(tf: Turnfold, user: str, sittings: Sequence[Sequence[Turn]]) -> None:
    """Twice: as conversations of `user`, and as one conversation of that name."""
    # Each recalled turn is headed by its conversation's id, and a UUID is the dearest usual one.
    ids = [str(uuid5(NAMESPACE_URL, f"{user}/{n}")) for n in range(len(sittings))]
    for id, turns in zip(ids, sittings, strict=True):
        messages, at = [turn.message for turn in turns], turns[0].created_at
        tf.append(id, messages, at=at, user=user)
        tf.append(user, messages, at=at)
    for id in [*ids, user]:
        tf.wait(id, None)


def run() -> dict[str, Any]:
    rng = random.Random(0)
    turns = list(recall_text.turns(CONVERSATIONS * TURNS, "ada"))
    with _stack() as tf:
        _store(tf, "ada", [turns[at : at + TURNS] for at in range(0, len(turns), TURNS)])
        tf.append("now", [turn.message for turn in turns[: TURNS + 1]], user="ada")
        tf.wait("now")
        with psycopg.connect(str(tf.settings.database_url), autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")

        def read(id: str, scope: Any, query: str | None) -> object:
            return tf.context(id, query=query, max_tokens=8000, recall_tokens=1000, scope=scope)

        def first_read(query: str) -> object:
            tf.operations.drop_cached("now")
            return read("now", "user", query)

        calls: dict[str, Callable[[str], object]] = {
            "one_long": partial(read, "ada", "conversation"),
            "one_short": partial(read, "now", "conversation"),
            "user_first": first_read,
            "user": partial(read, "now", "user"),
            "user_no_query": lambda query: read("now", "user", None),
        }
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(QUERIES):
            query = recall_text.sentence(rng, rng.randint(6, 14))
            for name, call in calls.items():
                start = time.perf_counter()
                call(query)
                times[name].append(time.perf_counter() - start)
    typical = {name: median(seconds) for name, seconds in times.items()}
    return {
        "user_over_one_long": round(typical["user"] / typical["one_long"], 2),
        "user_first_over_one_long": round(typical["user_first"] / typical["one_long"], 2),
        "user_over_one_short": round(typical["user"] / typical["one_short"], 2),
        "milliseconds": {name: round(seconds * 1000, 2) for name, seconds in typical.items()},
    }


def recall(path: Path, most: int) -> dict[str, float]:
    """The share of each question's evidence turns that reach the prompt whole."""
    found: dict[str, list[float]] = {}
    with _stack() as tf:
        samples, _ = load_samples(path, ReadOptions(), tf.settings, most=most)
        for n, sample in enumerate(samples):
            user = f"user-{n}"
            _store(tf, user, [list(turns) for _, turns in groupby(sample.turns, lambda t: t.created_at)])
            for id in (user, f"{user}/now"):
                hello = {"role": "user", "content": "Hello."}
                tf.append(id, hello, at=sample.turns[-1].created_at, user=None if id == user else user)
            for question, budget in product(sample.questions, BUDGETS):
                evidence = [plain_text(sample.turns[seq - 1].message) for seq in question.evidence]
                for name, id, scope in (("one", user, "conversation"), ("user", f"{user}/now", "user")):
                    context = tf.context(id, max_tokens=budget, query=question.text, scope=scope)
                    prompt = Prompt(context.messages, context.tokens)
                    found.setdefault(f"{name}_{budget}", []).append(prompt.recall(evidence))
    return {"questions": len(found[f"one_{BUDGETS[0]}"])} | {k: round(mean(v), 3) for k, v in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--most", type=int, default=100, help="histories from each file")
    arguments = parser.parse_args()
    print(
        json.dumps({path.name: recall(path, arguments.most) for path in arguments.files} or run(), indent=2)
    )
