"""The stack's processes, with what only tests and benchmarks do to them."""

import os
import signal
import subprocess
from contextlib import suppress

import redis

from tests.support import eventually
from turnfold import stack
from turnfold.stack.accounts import write_private
from turnfold.stack.process import HOST
from turnfold.stack.programs import redis_program


class Faulty(stack.Process):
    def freeze(self):
        """Stops the process where it is. Its sockets stay open and nothing answers."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def stop(self, timeout=15):
        self.thaw()
        return super().stop(timeout)

    def restart(self):
        self.stop()
        return self.start()


class Postgres(Faulty, stack.Postgres):
    """TURNFOLD_TEST_POSTGRES chooses the major version, which is fetched if it is not installed."""

    def __init__(self, folder, **options):
        super().__init__(folder, major=int(os.environ.get("TURNFOLD_TEST_POSTGRES") or 0) or None, **options)


class Redis(Faulty, stack.Redis):
    """`config` holds further lines of redis.conf."""

    def __init__(self, folder, *config, port=None):
        super().__init__(folder, port=port)
        self.config = config

    def _config(self):
        return [*super()._config(), "repl-diskless-sync-delay 0", *self.config]

    def ask(self, *command):
        with redis.Redis.from_url(self.url, socket_timeout=5) as client:
            return client.execute_command(*command)

    def flush(self):
        self.ask("FLUSHALL")

    def replica(self, folder):
        """A running server that follows this one, until it is restarted."""
        replica = Redis(folder, f"masterauth {self.password}")
        replica.password = self.password
        replica.start().ask("REPLICAOF", HOST, self.port)
        eventually(lambda: replica.ask("INFO")["master_link_status"] == "up")
        return replica


class Sentinel(Redis):
    """Watches `primary`, and promotes a replica that it had at this one's start."""

    def __init__(self, folder, primary, *config):
        super().__init__(folder, *config)
        self.primary = primary

    @property
    def url(self):
        query = f"master_name=main&sentinel_password={self.password}"
        return f"sentinel://:{self.primary.password}@{HOST}:{self.port}/0?{query}"

    def ask(self, *command):
        with redis.Redis(HOST, self.port, password=self.password, socket_timeout=5, retry=None) as client:
            return client.execute_command(*command)

    def await_replica(self):
        def known():
            return any(each.get("master-link-status") == "ok" for each in self.ask("SENTINEL SLAVES", "main"))

        eventually(known, message="Sentinel found no replica.")

    def await_promotion(self, replica, timeout=60):
        def promoted():
            return self.ask("SENTINEL MASTER", "main")["port"] == replica.port

        eventually(promoted, timeout, "Sentinel promoted no replica.")
        self.primary = replica

    def _spawn(self):
        watching = [
            f"sentinel monitor main {HOST} {self.primary.port} 1",
            f"sentinel auth-pass main {self.primary.password}",
            "sentinel down-after-milliseconds main 400",
            "sentinel failover-timeout main 1000",
        ]
        lines = [f"bind {HOST}", f"port {self.port}", f"requirepass {self.password}", *watching, *self.config]
        write_private(config := self.folder / "sentinel.conf", "\n".join([*lines, ""]))
        return self._popen([redis_program(), config, "--sentinel"], {"LC_ALL": "C"})

    def _ready(self):
        with suppress(redis.RedisError):
            return self.ask("PING")


def certificate(folder):
    """A self-signed certificate for 127.0.0.1 only, and the lines with which Redis serves it."""
    public, key = folder / "certificate.pem", folder / "key.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
    ]
    command += ["-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}", "-out", public, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    lines = [f"tls-cert-file {public}", f"tls-key-file {key}", f"tls-ca-cert-file {public}"]
    return public, [*lines, "tls-auth-clients no"]


class Worker(Faulty, stack.Worker):
    pass
