"""A child process that logs to a file, can be stopped or killed, and does not outlive its parent."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, Self

from turnfold.errors import TurnfoldError

HOST = "127.0.0.1"

# The pipe closes however the parent ends, even by kill -9. Unlike PR_SET_PDEATHSIG, this also works
# on macOS, and does not fire when only the thread that started the child ends. Whatever is frozen
# must be thawed to act on the signal.
_GUARD = """
read _
kill -s "$1" -- "-$2"
kill -s CONT -- "-$2" $(cat "/proc/$2/task/$2/children" || pgrep -P "$2")
"""


class StackError(TurnfoldError):
    """An embedded server could not be installed or started."""


class Child(Protocol):
    pid: int

    def poll(self) -> int | None: ...


def port_is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while not port_is_free(port := random.SystemRandom().randrange(15000, 32000)):
        pass
    return port


class Process:
    """Subclasses say how to spawn the program and when it is ready. `with` starts and stops it."""

    title = "The process"
    stop_signal = signal.SIGTERM
    orphan_signal = signal.SIGKILL

    def __init__(self, log_path: Path) -> None:
        self.log_path = log_path
        self._child: Child | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def _spawn(self) -> Child:
        raise NotImplementedError

    def _ready(self) -> bool:
        raise NotImplementedError

    def _popen(self, command: Sequence[object], env: Mapping[str, str] | None = None, **more: Any) -> Child:
        # In a session of its own, Ctrl-C reaches only the parent, which then stops things in order.
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                start_new_session=True,
                **{"cwd": self.log_path.parent, **more},
            )

    @property
    def pid(self) -> int:
        if self._child is None:
            raise StackError(f"{self.title} has not been started.")
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def log(self) -> str:
        """What the process has written since it was last started."""
        with self.log_path.open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")

    def start(self, *, wait: bool = True, timeout: float = 90) -> Self:
        if not self.running:
            self._dismiss_guard()
            self.log_path.parent.mkdir(parents=True, exist_ok=True)
            self.log_path.touch(0o600)
            self._log_start = self.log_path.stat().st_size
            self._child = self._spawn()
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "guard", self.orphan_signal.name[3:], str(self.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        return self.wait_ready(timeout) if wait else self

    def wait_ready(self, timeout: float = 90) -> Self:
        deadline = time.monotonic() + timeout
        pause = 0.003
        while self.running and time.monotonic() < deadline:
            if self._ready():
                return self
            time.sleep(pause := min(pause * 1.3, 0.05))
        cause = f"was not ready in {timeout:g} s" if self.running else f"exited with code {self.returncode}"
        self.kill()
        raise StackError(f"{self.title} {cause}. Its log ends:\n" + "\n".join(self.log.splitlines()[-15:]))

    def wait(self, timeout: float = 30) -> int | None:
        """Waits for the process to end. Gives its exit code, or None if it still runs."""
        deadline = time.monotonic() + timeout
        pause = 0.001
        while self.running:
            if time.monotonic() > deadline:
                return None
            time.sleep(pause := min(pause * 1.5, 0.05))
        self._dismiss_guard()
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def _signal_all(self, number: int) -> None:
        if self.running:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def terminate(self) -> None:
        """Asks for a clean shutdown, and returns at once."""
        self.send_signal(self.stop_signal)

    def kill(self) -> None:
        """A crash: kill -9."""
        self._signal_all(signal.SIGKILL)
        self.wait()

    def stop(self, timeout: float = 15) -> int | None:
        """A clean shutdown, or a kill after `timeout`. Gives the exit code."""
        self.terminate()
        if self.wait(timeout) is None:
            self.kill()
        return self.returncode

    def _dismiss_guard(self) -> None:
        if self._guard is not None:
            self._guard.kill()
            self._guard.communicate()
            self._guard = None

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()
