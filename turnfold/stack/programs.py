"""Finds Postgres and Redis: those already installed, else conda-forge's, fetched once into a cache."""

import fcntl
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from turnfold.stack.accounts import as_server_account, make_folder, reachable
from turnfold.stack.process import StackError

OLDEST_POSTGRES = 14
OLDEST_REDIS = 6
# One major version, so that kept data stays readable when the cache is filled again.
FETCHED_POSTGRES = 18
_OFF_PATH = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "turnfold"
    # Root's home is usually closed to the account that runs Postgres.
    return folder if reachable(folder) else Path("/var/cache/turnfold")


@functools.cache
def postgres_folder(major: int | None = None) -> Path:
    """The folder that holds `postgres` and `initdb`. Existing data needs the `major` that wrote it."""
    for folder in _installed_postgres():
        found = _major_version(folder / "postgres", drop_root=True)
        if (folder / "initdb").exists() and found >= OLDEST_POSTGRES and major in (None, found):
            return folder
    major = major or FETCHED_POSTGRES
    return fetch(f"postgresql-{major}", f"postgresql {major}.*") / "bin"


@functools.cache
def redis_program() -> Path:
    for name in ("redis-server", "valkey-server"):
        if (found := shutil.which(name)) and _major_version(Path(found)) >= OLDEST_REDIS:
            return Path(found).absolute()
    return fetch("redis", "redis-server >=7") / "bin" / "redis-server"


def _installed_postgres() -> Iterator[Path]:
    if found := shutil.which("postgres"):
        yield Path(found).resolve().parent
    for pattern in _OFF_PATH:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _major_version(program: Path, *, drop_root: bool = False) -> int:
    """0 for a program that is absent or cannot be run."""
    account = as_server_account() if drop_root else {}
    try:
        answer = subprocess.run([program, "--version"], capture_output=True, text=True, cwd="/", **account)
    except OSError:
        return 0
    match = re.search(r"(?:v=|\) )(\d+)", answer.stdout)
    return int(match[1]) if match else 0


def fetch(name: str, spec: str) -> Path:
    """Installs a conda-forge package into the cache, unless it is there, and gives its prefix."""
    cache = cache_folder()
    prefix = cache / name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    if importlib.util.find_spec("rattler") is None:
        raise StackError(
            f"{name} is not installed. Install it with your package manager, or let Turnfold fetch it: "
            'pip install ".[embedded]" in a checkout.'
        )
    try:
        make_folder(cache)
        lock = (cache / "install.lock").open("w")
    except OSError as error:
        raise StackError(f"Cannot write to {cache}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return prefix
        print(f"Fetching {name} from conda-forge into {cache} (once).", file=sys.stderr, flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        # A process of its own keeps rattler's threads out of this one, and lets us set the umask.
        command = [sys.executable, "-m", "turnfold.stack.conda", spec, str(prefix), str(cache / "downloads")]
        done = subprocess.run(command, capture_output=True, text=True, umask=0o022)
        if done.returncode:
            cause = " ".join(done.stderr.split())[-400:]
            raise StackError(
                f"Could not fetch {name} from conda-forge: {cause} "
                "Check the network, or install it with your package manager."
            )
        complete.touch()
    return prefix
