"""Throughput, scaling, delay and cost of the workers."""

import time
from contextlib import ExitStack
from statistics import median
from typing import Any

import psutil
import psycopg

from benchmarks.harness import Model, Servers, chat, ratio, sql
from turnfold import Turnfold

_WATCH = """
SELECT (SELECT count(*) FROM turnfold.conversations WHERE sweep_at IS NOT NULL),
    (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND application_name = 'turnfold')
"""
_SIZES = """
SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables
WHERE relname IN ('turns', 'summaries', 'facts') OR relname LIKE 'index%'
"""


def run(servers: Servers) -> dict[str, Any]:
    with Model(1) as model:
        one = _throughput(servers, model, workers=1, slots=64, rounds=40)
        two = _throughput(servers, model, workers=2, slots=32, rounds=40)
        pools = {count: _throughput(servers, model, count, slots=8, rounds=15) for count in (1, 2, 4)}
        delay = _delay(servers, model)
    short, long = _cost(servers, 500), _cost(servers, 5000)
    rates = {count: pool["folds_per_second"] for count, pool in pools.items()}
    return {
        "one_worker_64_slots": one | {"share_of_ideal": round(one["folds_per_second"] / 64, 3)},
        "two_workers_32_slots": two | {"share_of_ideal": round(two["folds_per_second"] / 64, 3)},
        "workers_of_8_slots": {
            str(count): {"folds_per_second": rate, "share_of_linear": round(rate / count / rates[1], 3)}
            for count, rate in rates.items()
        },
        "threshold_to_summary": delay,
        "ten_times_the_length": {
            "tokens_ratio": ratio(long["summarizer_tokens"], short["summarizer_tokens"]),
            "memory_ratio": ratio(long["megabytes"], short["megabytes"]),
            "short": short,
            "long": long,
        },
    }


def _throughput(servers: Servers, model: Model, workers: int, slots: int, rounds: int) -> dict[str, Any]:
    """The rate is over the whole run, from the first claim to the last stored summary."""
    url, folds = servers.database(), workers * slots * rounds
    with ExitStack() as stack:
        with Turnfold(url) as tf:
            for n in range(folds):
                tf.append(str(n), chat(20, start=n % 50 * 2 + 1))
        running = [stack.enter_context(servers.worker(url, model, slots)) for _ in range(workers)]
        processes = [psutil.Process(worker.pid) for worker in running]
        cpu = -sum(sum(process.cpu_times()[:2]) for process in processes)
        with Turnfold(f"{url}?application_name=bench", servers.redis.url) as tf:
            last = chat(1)
            for n in range(folds):
                tf.append(str(n), last)
        memory = connections = 0
        with psycopg.connect(url, autocommit=True) as watcher:
            for _ in range(rounds * 40):
                [(due, connected)] = watcher.execute(_WATCH)
                memory = max(memory, *(process.memory_info().rss for process in processes))
                connections = max(connections, connected)
                if not due:
                    break
                time.sleep(0.25)
        cpu += sum(sum(process.cpu_times()[:2]) for process in processes)
    [(stored, seconds)] = sql(
        url,
        "SELECT count(*), max(at) - min(at - seconds) "
        "FROM turnfold.summaries, date_part('epoch', created_at) at",
    )
    assert stored == folds, f"{stored} of {folds} folds were stored"
    return {
        "folds_per_second": round(folds / seconds, 2),
        "megabytes": memory // 10**6,
        "connections": connections,
        "worker_cpu_ms_per_fold": round(cpu / folds * 1000, 1),
    }


def _delay(servers: Servers, model: Model) -> dict[str, float]:
    """Both times come from the database's clock."""
    url = servers.database()
    with servers.worker(url, model, 16), Turnfold(url, servers.redis.url) as tf:
        for n in range(11):
            tf.append(str(n), chat(20))
            tf.append(str(n), chat(1, start=21))
            time.sleep(1.2)
            tf.wait(str(n))
    rows = sql(
        url,
        "SELECT date_part('epoch', s.created_at - t.created_at) FROM turnfold.summaries s "
        "JOIN turnfold.turns t USING (conversation_id) WHERE t.seq = 21 ORDER BY t.created_at",
    )
    first, *rest = [row[0] for row in rows]
    return {
        "p50_seconds": round(median(rest), 4),
        "max_seconds": round(max(rest), 4),
        "first": round(first, 4),
    }


def _cost(servers: Servers, turns: int) -> dict[str, Any]:
    url = servers.database()
    with Model(0) as model, servers.worker(url, model, 4) as worker, Turnfold(url, servers.redis.url) as tf:
        for start in range(1, turns, 11):
            tf.append("c", chat(min(11, turns - start + 1), start))
            tf.wait("c")
        totals = model.totals()
        memory = psutil.Process(worker.pid).memory_info().rss
    sql(url, "VACUUM")
    return {
        "turns": turns,
        "folds": totals["calls"],
        "summarizer_tokens": totals["prompt_tokens"] + totals["completion_tokens"],
        "megabytes": round(memory / 10**6, 1),
        "disk_bytes_per_turn": {table: size // turns for table, size in sql(url, _SIZES)},
    }
