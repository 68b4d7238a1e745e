"""A `turnfold serve` as a child process, on loopback."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from turnfold.stack.process import HOST, Child, Process, free_port


class Server(Process):
    """`env` is laid over this process's environment. It runs in `folder`, unless `cwd` says otherwise."""

    title = "The server"

    def __init__(
        self,
        folder: Path,
        database_url: str,
        redis_url: str,
        *,
        port: int | None = None,
        env: Mapping[str, object] | None = None,
        cwd: Path | None = None,
    ) -> None:
        super().__init__(folder.absolute() / "server.log")
        self.port = port or free_port()
        own = {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url, **(env or {})}
        self._env = os.environ | {name: str(value) for name, value in own.items()}
        self._cwd = cwd or self.log_path.parent

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def _spawn(self) -> Child:
        command = [sys.executable, "-m", "turnfold", "serve", f"--host={HOST}", f"--port={self.port}"]
        return self._popen(command, self._env, cwd=self._cwd)

    def _ready(self) -> bool:
        with closing(HTTPConnection(HOST, self.port, timeout=1)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
            except (OSError, HTTPException):
                return False
