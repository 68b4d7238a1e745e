"""PgBouncer in transaction mode, in front of one database."""

import os
import shutil
import signal
import socket
from urllib.parse import urlsplit

from turnfold.stack import Process, free_port
from turnfold.stack.accounts import as_server_account, hand_over, make_folder

PROGRAM = shutil.which("pgbouncer", path=os.environ.get("PATH", "") + ":/usr/sbin")


class PgBouncer(Process):
    title = "PgBouncer"
    stop_signal = signal.SIGKILL

    def __init__(self, folder, database_url, pool_size=4):
        super().__init__(folder / "pgbouncer.log")
        target = urlsplit(database_url)
        self.port = free_port()
        self.url = database_url.replace(f":{target.port}/", f":{self.port}/")
        self._config = folder / "pgbouncer.ini"
        make_folder(folder)
        (folder / "users.txt").write_text(f'"{target.username}" "{target.password}"\n')
        self._config.write_text(
            f"[databases]\n* = host={target.hostname} port={target.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = transaction\n"
            # Round robin sends each transaction to another backend, which exposes session state.
            f"default_pool_size = {pool_size}\nmax_client_conn = 500\nserver_round_robin = 1\n"
        )
        hand_over(folder)

    def _spawn(self):
        return self._popen([PROGRAM, self._config], **as_server_account())

    def _ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
