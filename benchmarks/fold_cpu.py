"""A worker's CPU time for a fold, against that of the first release."""

from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.harness import Model, Servers, chat, ratio
from tests.support import ROOT
from tests.support.release import RELEASE, extract_release
from tests.support.servers import Redis
from turnfold import Turnfold
from turnfold.stack import Worker

_CONVERSATIONS, _ROUNDS, _SLOTS = 128, 6, 64


def run(servers: Servers) -> dict[str, Any]:
    (release := servers.folder / "release").mkdir()
    if not extract_release(release):
        return {"skipped": f"this checkout lacks the commit {RELEASE}"}
    with Model(1) as model:
        scripted = {"OPENAI_BASE_URL": model.url, "TURNFOLD_MODEL": "scripted"}
        return {
            "scripted_model": _compare(servers, release, scripted),
            "local_summarizer": _compare(servers, release, {"TURNFOLD_MODEL": "local"}),
        }


def _compare(servers: Servers, release: Path, env: dict[str, str]) -> dict[str, float]:
    """The two workers take turns, each folding every conversation once in a round."""
    with ExitStack() as stack:
        sides = []
        for source in (release, ROOT):
            url = servers.database()
            redis = stack.enter_context(Redis(servers.folder / f"redis-{url.rpartition('/')[2]}"))
            own = {**env, "TURNFOLD_CONCURRENCY": _SLOTS, "PYTHONPATH": source}
            worker = stack.enter_context(
                Worker(servers.folder, url, redis.url, env=own, cwd=source if source == release else None)
            )
            sides.append((stack.enter_context(Turnfold(url, redis.url)), psutil.Process(worker.pid)))
        rounds = [[_round(tf, process, number) for tf, process in sides] for number in range(_ROUNDS)][1:]
    return {
        "release_ms": round(median(before for before, _ in rounds), 2),
        "ms": round(median(now for _, now in rounds), 2),
        "ratio": median(ratio(now, before) for before, now in rounds),
    }


def _round(tf: Turnfold, worker: psutil.Process, number: int) -> float:
    """The first round warms up, and leaves a summary and facts for the later ones to carry."""
    size, before = 11 if number else 21, sum(worker.cpu_times()[:2])
    batches = [
        chat(size, start=1000 * n + (11 * number + 11 if number else 1)) for n in range(_CONVERSATIONS)
    ]
    for n, batch in enumerate(batches):
        tf.append(str(n), batch)
    for n in range(_CONVERSATIONS):
        tf.wait(str(n), timeout=120)
    return float(sum(worker.cpu_times()[:2]) - before) / _CONVERSATIONS * 1000
