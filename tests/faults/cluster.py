"""The servers and workers of one run, on loopback, with or without a safeguard taken out."""

import itertools
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psycopg

from tests.support import ROOT, eventually
from tests.support.forkserver import ForkedWorker, ForkServer
from tests.support.servers import Postgres, Redis, Sentinel
from tests.support.standby import Standby
from turnfold.migrations import migrate
from turnfold.stack import free_port, scratch_folder
from turnfold.stack.process import HOST, StackError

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
    """Clients find Redis through Sentinel, and Postgres on whichever of two ports has the primary."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self._numbers = stack, folder, itertools.count(1)
        # A commit must survive a kill of the server, though not one of the machine.
        postgres = Postgres(folder / "postgres", durable=False, settings={"synchronous_commit": "on"})
        self.postgres, self._spare_port = stack.enter_context(postgres), free_port()
        self.redis = stack.enter_context(Redis(folder / "redis"))
        self.sentinel = stack.enter_context(Sentinel(folder / "sentinel", self.redis))
        self.workers = []
        both = f"{HOST}:{postgres.port},{HOST}:{self._spare_port}"
        self.database_url = (
            f"postgresql://turnfold:{postgres.password}@{both}/run?target_session_attrs=primary"
        )
        self.redis_url = self.sentinel.url

    def ask(self, query, parameters=None, database="run"):
        with psycopg.connect(self.postgres.url_of(database), autocommit=True) as connection:
            cursor = connection.execute(query, parameters)
            return cursor.fetchall() if cursor.description else []

    def start_postgres(self):
        """After a kill, it refuses to start until the last old backend is gone."""

        def started():
            with suppress(StackError):
                return self.postgres.start()

        eventually(started, message="Postgres did not start again.")

    def set_default(self, name, value):
        """For new sessions of the run's database. It is set from another, which stays writable."""
        self.ask(f"ALTER DATABASE run SET {name} = '{value}'", database="postgres")

    def end_sessions(self):
        query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'run'"
        self.ask(query, database="postgres")

    def add_standby(self):
        """A synchronous one, or a promotion would lose acknowledged turns."""
        folder = self._folder / f"postgres-{next(self._numbers)}"
        standby = Standby(folder, self.postgres, synchronous=True, port=self._spare_port)
        self._stack.enter_context(standby).catch_up()
        return standby

    def promote(self, standby):
        self.postgres.kill()
        standby.promote()
        shutil.rmtree(self.postgres.folder)
        self.postgres, self._spare_port = standby, self.postgres.port

    def add_replica(self):
        replica = self.redis.replica(self._folder / f"redis-{next(self._numbers)}")
        self._stack.callback(replica.kill)
        # Or it would take ten seconds to notice the replica.
        self.sentinel.restart().await_replica()
        return replica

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
        cluster = Cluster(stack, folder)
        cluster.ask("CREATE DATABASE run", database="postgres")
        migrate(cluster.database_url)
        cluster.ask(_AUDIT)
        foreign = {name: None for name in os.environ if name.startswith(("TURNFOLD_", "OPENAI_", "CELERY_"))}
        urls = {"TURNFOLD_DATABASE_URL": cluster.database_url, "TURNFOLD_REDIS_URL": cluster.redis_url}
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
