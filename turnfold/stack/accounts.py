"""Postgres refuses to run as root: which account runs it instead, and where that account can read."""

import os
import pwd
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def server_account() -> pwd.struct_passwd | None:
    """The account to drop to, or None if this process is not root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def as_server_account() -> dict[str, Any]:
    """Arguments for `subprocess` that drop root's privileges."""
    account = server_account()
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account else {}


def reachable(path: Path) -> bool:
    """Whether the server account can pass through every existing folder down to `path`."""
    account = server_account()
    if account is None:
        return True
    path = path.resolve()
    for folder in filter(Path.exists, (path, *path.parents)):
        info = folder.stat()
        bit = 0o100 if info.st_uid == account.pw_uid else 0o010 if info.st_gid == account.pw_gid else 0o001
        if not info.st_mode & bit:
            return False
    return True


def make_folder(path: Path) -> None:
    """Creates the missing folders so that others can pass through, whatever the umask."""
    for folder in reversed((path, *path.parents)):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)


def hand_over(path: Path) -> None:
    """Gives a file or a tree to the server account."""
    account = server_account()
    if account is None or path.stat().st_uid == account.pw_uid:
        return
    for entry in (*path.rglob("*"), path):
        os.chown(entry, account.pw_uid, account.pw_gid, follow_symlinks=False)


def write_private(path: Path, text: str) -> None:
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def kept_password(path: Path) -> str:
    """The password in `path`, made up at first use."""
    if not path.exists():
        write_private(path, secrets.token_hex(12))
    return path.read_text().strip()


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder that the server account can enter, unlike those that `tempfile` makes."""
    parent = parent or Path(tempfile.gettempdir())
    folder = Path(tempfile.mkdtemp(prefix="turnfold-", dir=parent if reachable(parent) else "/tmp"))
    folder.chmod(0o711)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
