"""A folder that keeps a stack's data, ports and passwords between runs."""

import fcntl
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from turnfold.stack.accounts import make_folder, reachable
from turnfold.stack.process import StackError, free_port, port_is_free

USUAL_PORTS = {"postgres": 15432, "redis": 16379, "flower": 5555, "server": 8400}


def default_folder() -> Path:
    """./.turnfold, unless this is root's and the account that runs Postgres cannot get there."""
    here = Path.cwd()
    if reachable(here):
        return here / ".turnfold"
    return Path("/var/lib/turnfold") / hashlib.sha256(bytes(here)).hexdigest()[:12]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            if not folder.exists():
                make_folder(folder)
                (folder / ".gitignore").write_text("*\n")
            lock = stack.enter_context((folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StackError(
                f"turnfold dev is already running on {folder}. Stop it, or pass another --data-dir."
            ) from None
        except OSError as error:
            raise StackError(f"Cannot use {folder}: {error.strerror}. Pass another --data-dir.") from None
        yield


def choose_ports(folder: Path, asked: Mapping[str, int | None]) -> dict[str, int]:
    """The port asked for, else the last run's or the usual one, else any that is free."""
    path = folder / "ports.json"
    try:
        ports = {**USUAL_PORTS, **json.loads(path.read_text())}
    except (FileNotFoundError, ValueError):
        ports = dict(USUAL_PORTS)
    for name, port in asked.items():
        if port and not port_is_free(port):
            raise StackError(f"Port {port} cannot be used. Free it, or pass another --{name}-port.")
        ports[name] = port or (ports[name] if port_is_free(ports[name]) else free_port())
    path.write_text(json.dumps(ports))
    return ports
