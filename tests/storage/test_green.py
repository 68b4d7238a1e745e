"""The client under gevent and eventlet, and where there is no `select.poll`."""

import os
import socket
import subprocess
import sys
from urllib.request import urlopen

import pytest

from turnfold.storage.broker import Broker

IMPORT = "from tests.support.green_app import visit"
HOSTS = {
    "gevent": f"{IMPORT}; from gevent import monkey; monkey.patch_all()",
    "eventlet": f"import eventlet; eventlet.monkey_patch(); {IMPORT}",
    "no poll": f"import select; del select.poll; {IMPORT}",
}


@pytest.fixture
def env(database_url, redis_url):
    return os.environ | {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}


@pytest.mark.parametrize("host", HOSTS)
def test_a_wait_for_postgres_holds_up_nothing_else(host, env, tf):
    subprocess.run([sys.executable, "-c", f"{HOSTS[host]}; visit()"], env=env, check=True, timeout=40)
    assert Broker(tf.settings).waiting(10) == ["c"]


def test_nor_does_it_in_a_preloaded_gevent_worker_of_gunicorn(env, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--preload", "-k", "gevent", "--graceful-timeout", "1"]
        command += ["--bind", f"fd://{listener.fileno()}", "tests.support.green_app:app"]
        with subprocess.Popen(
            command, env=env | {"HOME": str(tmp_path)}, pass_fds=[listener.fileno()]
        ) as server:
            try:
                with urlopen(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=40) as answer:
                    assert answer.read() == b"done"
            finally:
                server.terminate()
