"""The worker shares an environment, or a process, with an application that has its own Celery."""

import subprocess
import sys

from tests.support import ROOT, eventually

HOST_APP = """
import os
from celery import Celery, current_app
before = dict(os.environ)
host = Celery("host", loader="app", fixups=[])
from turnfold.worker import app
app.finalize()
ours = {app.conf.broker_url, app.conf.broker_read_url, app.conf.broker_write_url}
assert ours == {os.environ["TURNFOLD_REDIS_URL"]}, ours
assert host.conf.broker_url == "memory://" and host.conf.result_backend == "django-db"
assert current_app.main == "host" and "turnfold.fold" not in host.tasks
assert dict(os.environ) == before
"""
URLS = {
    **dict.fromkeys(("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"), "memory://"),
    "CELERY_RESULT_BACKEND": "django-db",
}


def test_a_hosts_celery_variables_do_not_reach_the_worker(tf, chat, backlog, count, start_worker):
    modules = {"CELERY_CONFIG_MODULE": "host.conf", "CELERY_LOADER": "host:Loader"}
    worker = start_worker(**URLS, **modules, DJANGO_SETTINGS_MODULE="host.settings")
    tf.append("announced", chat("tea"))
    backlog("swept", 1)
    eventually(lambda: count("summary IS NOT NULL") == 2)
    assert "Django" not in worker.log


def test_a_hosts_app_and_environment_stay_as_they_were(redis_url):
    env = {**URLS, "TURNFOLD_REDIS_URL": redis_url, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", HOST_APP], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
