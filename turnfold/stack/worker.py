"""A `turnfold worker` as a child process."""

import json
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnfold.stack.process import Child, Process


class Worker(Process):
    """`env` is laid over this process's environment; a value of None removes a variable.

    The worker runs in `folder`, and so reads no `.env` of the caller's, unless `cwd` says otherwise.
    """

    title = "The worker"

    def __init__(
        self,
        folder: Path,
        database_url: str,
        redis_url: str,
        *,
        name: str | None = None,
        env: Mapping[str, object] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = name or f"worker-{secrets.token_hex(3)}"
        super().__init__(folder.absolute() / f"{self.name}.log")
        urls = {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
        merged = {**os.environ, **urls, **(env or {})}
        self.env = {key: str(value) for key, value in merged.items() if value is not None}
        self.cwd = cwd or self.log_path.parent
        self.arguments = ["worker", "--name", self.name]

    def events(self, name: str | None = None) -> list[dict[str, Any]]:
        """The JSON lines logged so far: all of them, or those whose "event" is `name`."""
        found = []
        for line in self.log.splitlines():
            if line.startswith("{"):
                with suppress(ValueError):
                    found.append(json.loads(line))
        return [event for event in found if name in (None, event.get("event"))]

    def _spawn(self) -> Child:
        return self._popen([sys.executable, "-m", "turnfold", *self.arguments], self.env, cwd=self.cwd)

    def _ready(self) -> bool:
        return bool(self.events("worker_ready"))
