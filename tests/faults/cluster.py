"""The servers and workers of one run, on loopback, with or without a safeguard taken out."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psycopg

from tests.support import ROOT, eventually
from tests.support.forkserver import ForkedWorker, ForkServer
from tests.support.servers import Postgres, Redis
from turnfold.migrations import migrate
from turnfold.stack import scratch_folder
from turnfold.stack.process import StackError

SAFEGUARDS = ("lease", "sweep")
WORKER = {
    "TURNFOLD_CONCURRENCY": 4,
    "TURNFOLD_LEASE_SECONDS": 1.5,
    "TURNFOLD_SWEEP_SECONDS": 0.2,
    "TURNFOLD_RETRY_SECONDS": 0.1,
    "TURNFOLD_CONNECT_SECONDS": 1,
    "TURNFOLD_SHUTDOWN_SECONDS": 0.3,
    "NO_PROXY": "127.0.0.1",
    "PYTHONPATH": ROOT,
}
# Edits delete summaries, and the checker wants to see every one that was ever stored.
_AUDIT = """
CREATE TABLE public.ever_stored (conversation_id text, text text);
CREATE FUNCTION public.note_summary() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.ever_stored VALUES (new.conversation_id, new.text);
    RETURN NULL;
END $$;
CREATE TRIGGER note_summary AFTER INSERT ON turnfold.summaries
FOR EACH ROW EXECUTE FUNCTION public.note_summary();
"""
_LEASE_CHECK = "c.lease IS DISTINCT FROM held_lease"


class Cluster:
    def __init__(self, postgres, redis):
        self.postgres, self.redis, self.workers = postgres, redis, []

    def ask(self, query, parameters=None):
        with psycopg.connect(self.postgres.url, autocommit=True) as connection:
            cursor = connection.execute(query, parameters)
            return cursor.fetchall() if cursor.description else []

    def start_postgres(self):
        """After a kill, it refuses to start until the last old backend is gone."""

        def started():
            with suppress(StackError):
                return self.postgres.start()

        eventually(started, message="Postgres did not start again.")

    def verify(self):
        """The product's own check. Gives its output if it finds a fault."""
        env = {**self.workers[0].env, "TURNFOLD_PLUGINS": ""}
        command = [sys.executable, "-m", "turnfold", "verify"]
        done = subprocess.run(
            command, env=env, cwd=self.redis.folder, capture_output=True, text=True, timeout=300
        )
        return f"exit code {done.returncode}: {done.stdout}{done.stderr}" if done.returncode else None


@contextmanager
def running(model, workers, call_seconds, without=None):
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        stack.callback((forks := ForkServer()).close)
        # A commit must survive a kill of the server, though not one of the machine.
        postgres = Postgres(folder / "postgres", durable=False, settings={"synchronous_commit": "on"})
        cluster = Cluster(stack.enter_context(postgres), stack.enter_context(Redis(folder / "redis")))
        migrate(postgres.url)
        cluster.ask(_AUDIT)
        foreign = {name: None for name in os.environ if name.startswith(("TURNFOLD_", "OPENAI_", "CELERY_"))}
        urls = {"TURNFOLD_DATABASE_URL": postgres.url, "TURNFOLD_REDIS_URL": cluster.redis.url}
        env = {**foreign, **urls, **WORKER, **model.env, "TURNFOLD_CALL_SECONDS": call_seconds}
        if without == "lease":
            [(source,)] = cluster.ask("SELECT pg_get_functiondef('turnfold.finish_fold'::regproc)")
            assert source.count(_LEASE_CHECK) == 1, "finish_fold now spells its lease check differently."
            cluster.ask(source.replace(_LEASE_CHECK, "c.id IS NULL"))
        elif without == "sweep":
            env["TURNFOLD_PLUGINS"] = "tests.faults.without_sweep"
        for number in range(1, workers + 1):
            worker = ForkedWorker(forks, folder, *urls.values(), name=f"worker-{number}", env=env)
            cluster.workers.append(worker)
            stack.callback(worker.kill)
            worker.start(wait=False)
        for worker in cluster.workers:
            worker.wait_ready()
        yield cluster
