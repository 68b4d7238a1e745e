"""What a worker process holds while it runs: connections, the model, and its background threads."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable

from turnfold.encoders.configured import load
from turnfold.errors import EncoderUnavailable, InvalidSettings, StorageUnavailable
from turnfold.plugins import load_plugins
from turnfold.policy.guard import describe
from turnfold.recall.analyzer import with_encoder
from turnfold.settings import Settings
from turnfold.storage import coordination, endpoints, stalls
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.database import Database
from turnfold.storage.redis_errors import too_old_for_workers
from turnfold.text.tokens import count_text
from turnfold.worker.leases import Leases
from turnfold.worker.logs import bug, event
from turnfold.worker.progress import Progress
from turnfold.worker.providers import Providers
from turnfold.worker.sweeper import Sweeper

_LEAST_STALL_SECONDS = 20  # by default, however short the lease


class Runtime:
    def __init__(self, settings: Settings, name: str) -> None:
        self.settings, self.name = settings, name
        if outdated := too_old_for_workers():
            raise InvalidSettings(outdated)
        self.database, self._upkeep = Database(settings), Database(settings, size=1)
        self.providers = Providers(settings, self.database)
        self.model_name = self.providers.model_name()
        load_plugins(settings.plugins)
        self.encoder, self._encoder_error = None, None
        try:
            self.encoder = load(settings.encoder, download=True) if settings.encoder else None
        except EncoderUnavailable as error:  # folds matter more than vectors
            self._encoder_error = f"{error} Then restart this worker."
        self._encoder_name = self.encoder.name if self.encoder else None
        self.broker = Broker(settings)
        analyzer = with_encoder(self._encoder_name)
        self.sweeper = Sweeper(self.database, self.broker, settings, analyzer, self.providers.quotas)
        stall_seconds = settings.stall_seconds or max(2 * settings.lease_seconds, _LEAST_STALL_SECONDS)
        self._progress = Progress(stall_seconds, self._end_stalled)
        self.leases = Leases(self.database, self._upkeep, name, settings, self._progress, self._encoder_name)
        self.stopping = threading.Event()
        self._stopped = threading.Event()
        self._trouble: dict[str, str | None] = {}
        self._deadlines: dict[str, float] = {}
        count_text("")

    def check(self) -> None:
        """Raises if the database is not migrated, so that the mistake shows at start-up."""
        self.database.run(coordination.join(list(self.providers.named())))

    def start(self) -> None:
        if self._encoder_error:
            event("encoder_unavailable", logging.ERROR, error=self._encoder_error)
        self._progress.start(self._stopped)
        self._repeat("leases", self._keep_alive, self._stopped)
        self._repeat("accounts", self._keep_accounts, self._stopped)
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
            self.providers.meter.flush()

    def _end_stalled(self, conversation_id: str, frames: list[str]) -> None:
        try:
            event("worker_stalled", logging.CRITICAL, conversation=conversation_id, frames=frames)
            self.stopping.set()
            self._upkeep.run(stalls.blame(conversation_id))
            self.stop()
        finally:
            os._exit(1)

    def _keep_alive(self) -> float:
        settings = self.settings
        self.leases.renew()
        about = (self.name, self.model_name, settings.concurrency, settings.calls_per_minute)
        learned, named = self.providers.learned(), self.providers.named()
        self._upkeep.run(
            coordination.heartbeat(*about, settings.lease_seconds, learned, self._encoder_name, named)
        )
        return settings.lease_seconds / 4

    def _keep_accounts(self) -> float:
        self.providers.meter.flush()
        self.database.run(endpoints.forget_old_calls())
        return self.settings.lease_seconds / 4

    def _repeat(self, name: str, once: Callable[[], float], until: threading.Event) -> None:
        def run() -> None:
            while not until.is_set():
                pause, trouble = min(self.settings.sweep_seconds, self.settings.lease_seconds / 4), None
                try:
                    pause = once()
                except BrokerUnavailable as error:
                    trouble = f"Redis {error}"
                except StorageUnavailable as error:
                    trouble = str(error)
                except Exception as error:
                    trouble = describe(error)
                    if trouble != self._trouble[name]:
                        bug(error, thread=name)
                if bool(trouble) != bool(self._trouble[name]):
                    level = logging.ERROR if trouble else logging.INFO
                    event(f"{name}_failing" if trouble else f"{name}_recovered", level, error=trouble)
                self._trouble[name] = trouble
                self._deadlines[name] = time.monotonic() + pause + 2 * self.settings.statement_seconds
                until.wait(pause)

        self._trouble[name] = None
        self._deadlines[name] = time.monotonic() + 2 * self.settings.statement_seconds
        threading.Thread(target=run, name=f"turnfold-{name}", daemon=True).start()
