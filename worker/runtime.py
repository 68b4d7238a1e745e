"""What a worker process holds while it runs: connections, the model, and two background threads."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from turnfold.errors import StorageUnavailable
from turnfold.plugins import load_plugins
from turnfold.policy.guard import describe
from turnfold.settings import LOCAL_MODEL, Settings
from turnfold.storage import coordination
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.database import Database
from turnfold.summarizers.configured import configured_endpoint
from turnfold.text.tokens import count_text
from turnfold.worker.leases import Leases
from turnfold.worker.logs import event
from turnfold.worker.quota import Provider
from turnfold.worker.sweeper import Sweeper


class Runtime:
    def __init__(self, settings: Settings, name: str) -> None:
        self.settings, self.name = settings, name
        endpoint = configured_endpoint(settings)
        self.model_name = endpoint.name if endpoint else LOCAL_MODEL
        load_plugins(settings.plugins)
        self.database, self._upkeep = Database(settings), Database(settings, size=1)
        self.broker = Broker(settings)
        self.sweeper = Sweeper(self.database, self.broker, settings)
        self.provider = Provider(endpoint, self.database, settings) if endpoint else None
        self.leases = Leases(self.database, self._upkeep, name, settings.lease_seconds)
        self.stopping = threading.Event()
        self._stopped = threading.Event()
        self._trouble: dict[str, str | None] = {}
        self._deadlines: dict[str, float] = {}
        count_text("")

    def check(self) -> None:
        """Raises if the database is not migrated, so that the mistake shows at start-up."""
        self.database.run(coordination.join())

    def start(self) -> None:
        self._repeat("leases", self._keep_alive, self._stopped)
        self._repeat("sweep", self.sweeper.sweep, self.stopping)

    def trouble(self) -> str | None:
        """Why the worker is not healthy, if it is not."""
        if not self._deadlines:
            return "starting"
        stuck = [
            f"the {name} thread is stuck" for name, at in self._deadlines.items() if time.monotonic() > at
        ]
        return next(filter(None, [*self._trouble.values(), *stuck]), None)

    def stop(self) -> None:
        self.stopping.set()
        self._stopped.set()
        self.leases.hand_back_all()
        with contextlib.suppress(StorageUnavailable):
            self._upkeep.run(coordination.leave(self.name))

    def _keep_alive(self) -> float:
        settings = self.settings
        self.leases.renew()
        about = (self.name, self.model_name, settings.concurrency, settings.calls_per_minute)
        self._upkeep.run(coordination.heartbeat(*about, settings.lease_seconds))
        return settings.lease_seconds / 4

    def _repeat(self, name: str, once: Callable[[], float], until: threading.Event) -> None:
        def run() -> None:
            while not until.is_set():
                pause, trouble = min(self.settings.sweep_seconds, self.settings.lease_seconds / 4), None
                try:
                    pause = once()
                except BrokerUnavailable:
                    trouble = "Redis cannot be reached. Check that it is running, and TURNFOLD_REDIS_URL."
                except StorageUnavailable as error:
                    trouble = str(error)
                except Exception as error:
                    trouble = describe(error)
                if bool(trouble) != bool(self._trouble[name]):
                    level = logging.ERROR if trouble else logging.INFO
                    event(f"{name}_failing" if trouble else f"{name}_recovered", level, error=trouble)
                self._trouble[name] = trouble
                self._deadlines[name] = time.monotonic() + pause + 2 * self.settings.statement_seconds
                until.wait(pause)

        self._trouble[name] = None
        self._deadlines[name] = time.monotonic() + 2 * self.settings.statement_seconds
        threading.Thread(target=run, name=f"turnfold-{name}", daemon=True).start()
