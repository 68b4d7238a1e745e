"""How a worker starts and stops."""

import sys

import pytest

from tests.support import eventually
from tests.support.model import Reply
from turnfold.stack import Worker


class CeleryWorker(Worker):
    options = ()

    def _spawn(self):
        command = [sys.executable, "-m", "celery", "-A", "turnfold.worker", "worker", *self.options]
        return self._popen(command, self.env)


def test_sigterm_lets_a_fold_finish(tf, chat, model, start_worker, sql):
    gate = model.hold(Reply(summary="They spoke of tea.", delay=0.3))
    worker = start_worker(TURNFOLD_SHUTDOWN_SECONDS=60)
    tf.append("chat", chat("tea"))
    gate.wait()
    worker.terminate()
    gate.release()
    assert worker.wait() == 0
    assert tf.context("chat").summary.startswith("They spoke of tea.")
    assert sql("SELECT * FROM turnfold.workers") == []


def test_sigterm_hands_back_a_fold_that_takes_too_long(tf, chat, count, model, start_worker):
    gate = model.hold()
    worker = start_worker(TURNFOLD_SHUTDOWN_SECONDS=0.2, TURNFOLD_LEASE_SECONDS=600)
    tf.append("chat", chat("tea"))
    gate.wait()
    worker.terminate()
    assert worker.wait() == 0
    assert count("lease IS NULL AND due_at IS NOT NULL AND strikes = 0 AND attempts = 0") == 1
    start_worker()
    tf.wait("chat")
    assert tf.context("chat").summarized_through == 12


def test_sigterm_ends_a_worker_whose_servers_are_frozen(
    own_postgres, own_redis, tf, chat, model, start_worker
):
    gate = model.hold()
    worker = start_worker(TURNFOLD_SHUTDOWN_SECONDS=0.1, TURNFOLD_STATEMENT_SECONDS=600)
    tf.append("chat", chat("tea"))
    gate.wait()
    own_postgres.freeze()
    own_redis.freeze()
    worker.terminate()
    code = worker.wait()
    own_postgres.thaw()
    assert code == 0


def test_a_slow_fold_keeps_its_lease(tf, chat, model, start_worker, sql):
    gate = model.hold()
    start_worker()
    tf.append("chat", chat("tea"))
    gate.wait()
    [held] = sql("SELECT lease, lease_until FROM turnfold.conversations")
    eventually(
        lambda: sql("SELECT 1 FROM turnfold.conversations WHERE lease = %s AND lease_until > %s", held)
    )


def test_celerys_own_command_runs_a_worker(tf, chat, model, tmp_path, database_url, redis_url):
    with CeleryWorker(tmp_path, database_url, redis_url, env=model.env) as worker:
        tf.append("chat", chat("tea"))
        tf.wait("chat")
    assert tf.context("chat").summarized_through == 12
    assert worker.returncode == 0


def test_celerys_own_command_refuses_another_pool(model, tmp_path, database_url, redis_url):
    worker = CeleryWorker(tmp_path, database_url, redis_url, env=model.env)
    worker.options = ("--pool", "solo")
    worker.start(wait=False)
    code = worker.wait(60)
    worker.kill()
    assert code == 1
    assert "threads pool" in worker.log
    assert "Traceback" not in worker.log


@pytest.mark.parametrize("lacking", ["model", "schema"])
def test_a_worker_that_cannot_work_stops_with_one_clear_line(
    lacking, model, start_worker, empty_database_url
):
    env, advice = {
        "model": (dict.fromkeys(model.env), "Set OPENAI_API_KEY"),
        "schema": ({"TURNFOLD_DATABASE_URL": empty_database_url}, "Run `turnfold migrate`"),
    }[lacking]
    worker = start_worker(wait=False, **env)
    assert worker.wait(60) == 1
    [line] = worker.log.splitlines()
    assert advice in line
