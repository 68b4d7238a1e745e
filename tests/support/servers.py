"""The stack's processes, with what only tests and benchmarks do to them."""

import os
import signal

import redis

from turnfold import stack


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
    def flush(self):
        with redis.Redis.from_url(self.url, socket_timeout=5) as client:
            client.flushall()


class Worker(Faulty, stack.Worker):
    pass
