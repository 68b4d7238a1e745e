"""A Postgres server in a folder of its own: UTF-8, behind a password, on loopback only."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from turnfold.stack.accounts import as_server_account, hand_over, kept_password, make_folder, reachable
from turnfold.stack.process import HOST, Child, Process, StackError, free_port
from turnfold.stack.programs import postgres_folder

_NOT_DURABLE = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}


class Postgres(Process):
    """`folder` is created if need be, and may be used again. `settings` are server parameters.

    `major` is the version for a new cluster. Without it, any that is installed will do.
    """

    title = "Postgres"
    # The "fast" shutdown, which does not wait for clients to leave.
    stop_signal = orphan_signal = signal.SIGINT

    def __init__(
        self,
        folder: Path,
        *,
        port: int | None = None,
        durable: bool = True,
        settings: Mapping[str, object] | None = None,
        major: int | None = None,
    ) -> None:
        self.folder = folder.absolute()
        if not reachable(self.folder.parent):
            raise StackError(
                f"Postgres cannot run as root, and other accounts cannot enter {self.folder.parent}. "
                "Choose a folder that they can, such as one under /var/lib."
            )
        super().__init__(self.folder / "postgres.log")
        make_folder(self.folder)
        self.port = port or free_port()
        self.password = kept_password(self.folder / "password")
        self._data = self.folder / "data"
        self._durable = durable
        self._major = major
        self._settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            # The role shares the schema's name, so by default an application's tables would land in ours.
            "search_path": "public",
            # A failed statement's parameters would be message text.
            "log_error_verbosity": "terse",
            **({} if durable else _NOT_DURABLE),
            **(settings or {}),
        }

    @property
    def url(self) -> str:
        return self.url_of("postgres")

    def url_of(self, database: str) -> str:
        return f"postgresql://turnfold:{self.password}@{HOST}:{self.port}/{database}"

    def initialize(self) -> None:
        """Creates the cluster unless it exists. `start` does this too."""
        hand_over(self.folder)
        if self._data.exists():
            return
        # Built aside, so that an interrupted run leaves nothing that looks like a cluster.
        draft = self.folder / "data.new"
        command = [str(postgres_folder(self._major) / "initdb"), f"--pgdata={draft}", "--username=turnfold"]
        command += ["--encoding=UTF8", "--auth=scram-sha-256", f"--pwfile={self.folder / 'password'}"]
        command += [] if self._durable else ["--no-sync"]
        for locale in ("C.UTF-8", "en_US.UTF-8", "C"):
            shutil.rmtree(draft, ignore_errors=True)
            done = subprocess.run(
                [*command, f"--locale={locale}"],
                capture_output=True,
                text=True,
                cwd=self.folder,
                env=_environment(),
                **as_server_account(),
            )
            if done.returncode == 0:
                draft.rename(self._data)
                return
        raise StackError(f"initdb could not create a database in {self.folder}: {done.stderr.strip()}")

    def _spawn(self) -> Child:
        self.initialize()
        major = int((self._data / "PG_VERSION").read_text())
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [postgres_folder(major) / "postgres", "-D", self._data, *options]
        return self._popen(command, _environment(), **as_server_account())

    def _ready(self) -> bool:
        # The same test as pg_ctl's. The pid tells this run from one that crashed.
        try:
            lines = (self._data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) > 7 and lines[0] == str(self.pid) and lines[7].strip() == "ready"

    def _signal_all(self, number: int) -> None:
        # Each backend leads its own process group. The postmaster is held still while they are listed.
        if not self.running:
            return
        self.send_signal(signal.SIGSTOP)
        for pid in _children(self.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        self.send_signal(number)


def _children(parent: int) -> list[int]:
    with suppress(OSError):
        return [int(pid) for pid in Path(f"/proc/{parent}/task/{parent}/children").read_text().split()]
    with suppress(OSError):
        found = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]
    return []


def _environment() -> dict[str, str]:
    """The server gets none of the caller's keys, and no PG* variable meant for another server."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return {**kept, "LC_ALL": "C", "TZ": "UTC"}
