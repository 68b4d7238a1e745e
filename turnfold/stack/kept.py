"""A folder that keeps a stack's data, ports and passwords between runs."""

import fcntl
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from turnfold.stack.accounts import make_folder, reachable, write_private
from turnfold.stack.process import StackError, free_port, port_is_free

USUAL_PORTS = {"postgres": 15432, "redis": 16379, "flower": 5555, "server": 8400}
LOCAL_FOLDER = Path(".turnfold")


def default_folder() -> Path:
    """./.turnfold, unless this is root's and the account that runs Postgres cannot get there."""
    here = Path.cwd()
    if reachable(here):
        return here / LOCAL_FOLDER
    return Path("/var/lib/turnfold") / hashlib.sha256(bytes(here)).hexdigest()[:12]


def _make_ignored(folder: Path) -> None:
    if not folder.exists():
        make_folder(folder)
        (folder / ".gitignore").write_text("*\n")


def write_env(text: str, folder: Path, *, is_default: bool) -> Path:
    """Where the default folder is not ./.turnfold, a copy goes there, since the docs say to source that."""
    write_private(folder / "env", text)
    if is_default and folder != LOCAL_FOLDER.absolute():
        with suppress(OSError):
            _make_ignored(LOCAL_FOLDER)
            return write_env(text, LOCAL_FOLDER.absolute(), is_default=False)
    return folder / "env"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            _make_ignored(folder)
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
