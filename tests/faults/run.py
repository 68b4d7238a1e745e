"""One run. The seed fixes the faults, their order and length, and the clients' choices, but not timing."""

import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field

import psycopg

from tests.faults import checker
from tests.faults.cluster import running
from tests.faults.faults import NAMES, Faults
from tests.faults.ledger import Edited, Ledger
from tests.faults.model import FAILURES, STAGED, DigestModel
from tests.faults.traffic import Sql, Traffic
from tests.support import eventually
from tests.support.model import ScriptedModel

# The model's staged failures have their own conversations, which no other fault should be timed by.
_WAITING = "SELECT count(*) FROM turnfold.conversations WHERE due_at <= to_timestamp(%s) AND id NOT LIKE %s"
_LONGEST_WAITING = """
SELECT id, (now() - due_at)::text, worker, attempts, parked, error, (SELECT error FROM turnfold.pool)
FROM turnfold.conversations WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 3
"""
_LARGE_BATCH = 130


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    turns: int = 100_000  # at least
    faults: int = 10 * len(NAMES)
    rate: float = 300  # turns a second
    conversations: int = 200
    workers: int = 3
    kinds: tuple = NAMES
    failures: tuple = tuple(FAILURES)  # each at least once
    failure_seconds: float = 0.7  # between two of them
    call_seconds: float = 5  # longer than a takeover, or a frozen worker's reply would be too late anyway
    patience: float = 60  # for any one thing to happen
    without: str | None = None


@dataclass
class Result:
    problems: list
    counts: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    failures: Counter = field(default_factory=Counter)
    recoveries: dict = field(default_factory=lambda: defaultdict(list))  # seconds, by fault


def run(plan, progress=lambda line: None):
    ledger = Ledger()
    result = Result(ledger.problems)
    with ScriptedModel() as server, running(server, plan.workers, plan.call_seconds, plan.without) as cluster:
        model = DigestModel(server, ledger)
        urls = cluster.database_url, cluster.redis_url
        traffic = Traffic(ledger, *urls, seed=plan.seed, conversations=plan.conversations, rate=plan.rate)
        with closing(traffic), closing(Sql(cluster.database_url)) as sql:
            _Run(plan, cluster, traffic, model, sql, result).play(progress)
        stored = checker.read_tables(cluster.ask)
        result.problems += checker.check(ledger, stored)
        if complaint := cluster.verify():
            result.problems.append(f"turnfold verify: {complaint}")
        result.failures = model.served
        result.counts = traffic.counts + Counter(
            {
                "conversations": len(ledger.conversations),
                "contexts checked": len(ledger.readings),
                "model calls": len(server.requests),
                "good replies": len(ledger.good_replies),
                "summaries stored": len({text for _, text in stored.ever_stored}),  # a fork copies some
            }
        )
    return result


class _Run:
    def __init__(self, plan, cluster, traffic, model, sql, result):
        self.plan, self.cluster, self.traffic, self.model = plan, cluster, traffic, model
        self.sql, self.result = sql, result
        self.chance = random.Random(f"{plan.seed} faults")
        self.faults = Faults(cluster, traffic, model, self.chance, plan.patience)
        self.over = threading.Event()

    def play(self, progress):
        failing = threading.Thread(target=self._fail_model, daemon=True)
        self.traffic.start()
        failing.start()
        try:
            for number, name in enumerate(self._order(), 1):
                started = time.monotonic()
                self._inflict(name)
                seconds, turns = time.monotonic() - started, self.traffic.counts["turns"]
                progress(f"{number}/{self.plan.faults} {name}: {seconds:.1f} s; {turns:,} turns so far")
            self._finish()
        except AssertionError as error:
            self.result.problems.append(
                f"stalled: {error} The longest waiting: {self.cluster.ask(_LONGEST_WAITING)}"
            )
        finally:
            self.over.set()
            failing.join()
            self.traffic.stop()
        with suppress(AssertionError):  # the checker names what is left
            self._wait_for_folds(due_by=float("inf"))

    def _order(self):
        """In shuffled rounds, so that every kind has its share."""
        kinds, order = self.plan.kinds, []
        while len(order) < self.plan.faults:
            order += self.chance.sample(kinds, len(kinds))
        return order[: self.plan.faults]

    def _inflict(self, name):
        getattr(self.faults, name)()
        self.result.faults[name] += 1
        # Recovered means that all that was due has had a fold, and that a new conversation has too.
        ended = time.monotonic()
        self.faults.new_conversation()
        self._wait_for_folds(due_by=time.time(), besides="aside-%", after=name)
        self.result.recoveries[name].append(time.monotonic() - ended)
        for worker in self.cluster.workers:
            assert worker.running, f"{worker.name} exited after {name}:\n{worker.log[-2000:]}"
            worker.wait_ready()

    def _wait_for_folds(self, due_by, besides="", after="the run"):
        def folded():
            with suppress(psycopg.OperationalError):
                return self.sql(_WAITING, (due_by, besides)) == [(0,)]

        eventually(
            folded, self.plan.patience, f"Folds were still due {self.plan.patience:g} s after {after}."
        )

    def _finish(self):
        """Goes on until the plan's turns are written, and the model has failed in every way."""
        missing = max(0, self.plan.turns - self.traffic.counts["turns"])
        seconds = self.plan.patience + 5 * missing / self.plan.rate
        eventually(lambda: self.traffic.counts["turns"] >= self.plan.turns, seconds, "Too few turns.")
        for attempt in range(20):
            with suppress(AssertionError):
                return eventually(lambda: set(self.plan.failures) <= set(self.model.served), timeout=4)
            # A worker that has adapted to one failure cannot meet it again. A new one can.
            worker = self.cluster.workers[attempt % len(self.cluster.workers)]
            worker.kill()
            worker.start()
        raise AssertionError(
            f"The model never got to fail with {set(self.plan.failures) - set(self.model.served)}."
        )

    def _fail_model(self):
        chance, waiting = random.Random(f"{self.plan.seed} model"), []
        while self.plan.failures and not self.over.wait(self.plan.failure_seconds):
            failures = [name for name in self.plan.failures if name not in self.model.served]
            failures = failures or self.plan.failures
            waiting = waiting or chance.sample(failures, len(failures))
            name = waiting.pop()
            aside = self.traffic.ledger.open(Edited, "aside") if name in STAGED else None
            fired = self.model.arm(name, aside)
            if aside:
                self.traffic.append(aside, _LARGE_BATCH)
            fired.wait(1)
