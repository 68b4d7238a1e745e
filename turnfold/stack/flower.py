"""Flower, Celery's dashboard, as a child process: behind a password, on loopback only."""

import base64
import http.client
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from turnfold.stack.accounts import kept_password, make_folder
from turnfold.stack.process import HOST, Child, Process, StackError, free_port

# Flower hides args and result by default, and they are the conversation and the outcome.
_COLUMNS = "name,args,state,result,runtime,received,worker"


class Flower(Process):
    title = "Flower"
    user = "turnfold"
    stop_signal = signal.SIGKILL  # it keeps nothing, and a clean exit takes seconds

    def __init__(self, folder: Path, database_url: str, redis_url: str, *, port: int | None = None) -> None:
        folder = folder.absolute()
        super().__init__(folder / "flower.log")
        make_folder(folder)
        self.port = port or free_port()
        self.password = kept_password(folder / "password")
        self._env = {
            "TURNFOLD_DATABASE_URL": database_url,
            "TURNFOLD_REDIS_URL": redis_url,
            "FLOWER_BASIC_AUTH": f"{self.user}:{self.password}",
        }

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def get(self, path: str) -> Any:
        """The answer of Flower's API at a path such as /api/tasks."""
        token = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        connection = http.client.HTTPConnection(HOST, self.port, timeout=10)
        try:
            connection.request("GET", path, headers={"Authorization": f"Basic {token}"})
            response = connection.getresponse()
            if response.status != 200:
                raise StackError(f"Flower answered {response.status} at {path}.")
            return json.load(response)
        finally:
            connection.close()

    def _spawn(self) -> Child:
        command = [sys.executable, "-m", "celery", "-A", "turnfold.worker", "flower"]
        command += [f"--address={HOST}", f"--port={self.port}", f"--tasks-columns={_COLUMNS}"]
        # The `celery` command takes its own options from these, and they are a host application's.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CELERY_")}
        return self._popen(command, inherited | self._env)

    def _ready(self) -> bool:
        try:
            self.get("/api/tasks?limit=1")
        except (OSError, http.client.HTTPException, StackError):
            return False
        return True
