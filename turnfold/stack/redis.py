"""A Redis server behind a password, on loopback only. It keeps nothing on disk: Postgres is the truth."""

import socket
from pathlib import Path

from turnfold.stack.accounts import kept_password, make_folder, write_private
from turnfold.stack.process import HOST, Child, Process, free_port
from turnfold.stack.programs import redis_program


class Redis(Process):
    title = "Redis"

    def __init__(self, folder: Path, *, port: int | None = None) -> None:
        self.folder = folder.absolute()
        super().__init__(self.folder / "redis.log")
        make_folder(self.folder)
        self.port = port or free_port()
        self.password = kept_password(self.folder / "password")

    @property
    def url(self) -> str:
        return f"redis://:{self.password}@{HOST}:{self.port}/0"

    def _config(self) -> list[str]:
        return [f"bind {HOST}", f"port {self.port}", f"requirepass {self.password}", 'save ""']

    def _spawn(self) -> Child:
        # In a file, because anyone can read a command line.
        config = self.folder / "redis.conf"
        write_private(config, "\n".join([*self._config(), ""]))
        return self._popen([redis_program(), config], {"LC_ALL": "C"})

    def _ready(self) -> bool:
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as connection:
                connection.sendall(f"AUTH {self.password}\r\nSELECT 0\r\n".encode())
                with connection.makefile("rb") as replies:
                    return replies.readline() == replies.readline() == b"+OK\r\n"
        except OSError:
            return False
