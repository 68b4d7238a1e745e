"""How long one tenant's fold waits while another has a backlog, and what choosing a fold costs.

Alone and smaller: python -m benchmarks.fairness --due 500 --tenants 500
"""

import argparse
import json
import random
import time
from contextlib import closing
from statistics import median
from typing import Any

from benchmarks.harness import Model, Servers, chat, medians, ratio, servers, sql
from turnfold import Turnfold
from turnfold.settings import Settings
from turnfold.storage import lanes
from turnfold.storage.broker import Broker
from turnfold.storage.database import Database
from turnfold.tenants import Tenant

MODEL_SECONDS = 1
SLOTS = 16
_FILL = """
SELECT count(turnfold.append(n::text, %s::json, tenant => 'big-' || mod(n, %s))) FROM generate_series(1, %s) n
"""
_TIMES = """
SELECT date_part('epoch', s.created_at - c.updated_at), s.seconds
FROM turnfold.conversations c JOIN turnfold.summaries s ON s.conversation_id = c.id
WHERE turnfold.tenant_of(c.id) = 'small'
"""
_BIG = "SELECT count(lease), count(due_at) FROM turnfold.conversations WHERE sweep_at IS NOT NULL"


def run(servers: Servers, due: int = 10_000, tenants: int = 5000, samples: int = 20) -> dict[str, Any]:
    with Model(MODEL_SECONDS) as model:
        waits = {
            name: _waits(servers, model, due, samples, woken=woken)
            for name, woken in (("backlog_woken_through_redis", True), ("backlog_left_to_the_sweep", False))
        }
    return {**waits, "choosing_a_fold": _choosing(servers, due, tenants)}


def _backlog(servers: Servers, due: int, tenants: int) -> str:
    url = servers.database()
    sql(url, _FILL, (json.dumps(chat(22)), tenants, due))
    return url


def _waits(servers: Servers, model: Model, due: int, samples: int, *, woken: bool) -> dict[str, Any]:
    """In multiples of the model's time, from the append that makes the fold due."""
    url, chance = _backlog(servers, due, 1), random.Random(0)
    with (
        servers.worker(url, model, SLOTS),
        Turnfold(url, servers.redis.url) as tf,
        closing(Broker(tf.settings)) as broker,
    ):
        busy = []
        for sample in range(samples):
            if woken:  # anew each time, since the sweep trims a crowded queue
                servers.redis.flush()
                broker.publish(Tenant("big-0").key(str(n)) for n in range(due, 0, -1))
            time.sleep(MODEL_SECONDS * (1 + chance.random()))
            busy.append(sql(url, _BIG)[0])
            tf.tenant("small").append(str(sample), chat(22))
            tf.tenant("small").wait(str(sample), timeout=120)
    times = sql(url, _TIMES)
    waits = [whole - folding for whole, folding in times]
    return {
        "median_wait": ratio(median(waits), MODEL_SECONDS),
        "longest_wait": ratio(max(waits), MODEL_SECONDS),
        "longest_until_stored": ratio(max(whole for whole, _ in times), MODEL_SECONDS),
        "big_tenants_share_of_slots": ratio(median(running for running, _ in busy), SLOTS),
        "still_due_at_the_end": busy[-1][1],
    }


def _choosing(servers: Servers, due: int, tenants: int) -> dict[str, float]:
    """Milliseconds for one claim, with the same backlog in one tenant and spread over many."""

    def claimer(url: str, database: Database) -> Any:
        ids = [id for (id,) in sql(url, "SELECT id FROM turnfold.conversations ORDER BY due_at")]
        last = [""]

        def claim(n: int) -> None:
            # The lease lapses at once, so that none counts as running.
            if taken := database.run(lanes.claim_next(ids[n], last[0], {}, "benchmark", 0)):
                last[0] = taken.tenant

        return claim

    one, many = _backlog(servers, due, 1), _backlog(servers, due, tenants)
    with (
        closing(Database(Settings(database_url=one))) as first,
        closing(Database(Settings(database_url=many))) as second,
    ):
        ms = medians({"one_tenant_ms": claimer(one, first), "many_tenants_ms": claimer(many, second)}, 300)
    return {**ms, "ratio": ratio(ms["many_tenants_ms"], ms["one_tenant_ms"])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--due", type=int, default=10_000, help="at least 300")
    parser.add_argument("--tenants", type=int, default=5000)
    parser.add_argument("--samples", type=int, default=20)
    with servers() as started:
        print(json.dumps(run(started, **vars(parser.parse_args())), indent=2))
