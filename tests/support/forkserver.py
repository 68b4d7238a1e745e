"""Starts real workers by forking a process that has already imported their libraries.

Imports are most of a worker's start-up. `turnfold.worker` loads after the fork, so that each
worker reads its own environment, exactly as under `turnfold worker`.
"""

import gc
import importlib
import json
import os
import subprocess
import sys
import threading

from tests.support import ROOT
from tests.support.servers import Worker

PRELOADED = """
    celery.apps.worker celery.app.amqp celery.app.control celery.bin.celery celery.concurrency.thread
    celery.events.dispatcher celery.worker.autoscale celery.worker.components celery.worker.consumer
    celery.worker.strategy kombu.transport.redis openai openai.resources.chat prometheus_client psycopg
    dotenv sqlalchemy.dialects.postgresql
""".split()  # noqa: SIM905


class ForkServer:
    def __init__(self):
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.forkserver"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            start_new_session=True,
        )

    def ask(self, **request):
        with self._lock:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.kill()
        self._process.communicate()


class ForkedChild:
    def __init__(self, server, pid):
        self.pid = pid
        self._server = server
        self._returncode = None

    def poll(self):
        if self._returncode is None:
            self._returncode = self._server.ask(poll=self.pid)
        return self._returncode


class ForkedWorker(Worker):
    def __init__(self, server, *arguments, **options):
        super().__init__(*arguments, **options)
        self._server = server

    def _spawn(self):
        pid = self._server.ask(env=self.env, cwd=str(self.cwd), log=str(self.log_path), argv=self.arguments)
        return ForkedChild(self._server, pid)


def _serve():
    """Returns only in a forked child, with the request that it is to run."""
    codes = {}
    for line in sys.stdin:
        request = json.loads(line)
        if pid := request.get("poll"):
            if pid not in codes and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                codes[pid] = os.waitstatus_to_exitcode(ended[1])
            print(json.dumps(codes.get(pid)), flush=True)
        elif pid := os.fork():
            os.setpgid(pid, pid)
            codes.pop(pid, None)
            print(pid, flush=True)
        else:
            return request
    sys.exit()


def _become_worker(request):
    log = os.open(request["log"], os.O_WRONLY | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[:0] = [request["cwd"], *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = ["turnfold", *request["argv"]]
    importlib.import_module("turnfold.cli.main").main()


if __name__ == "__main__":
    for module in PRELOADED:
        importlib.import_module(module)
    importlib.import_module("turnfold.messages.tokens").count_text("Loads the vocabulary.")
    gc.freeze()
    _become_worker(_serve())
