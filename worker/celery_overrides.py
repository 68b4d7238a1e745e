"""All that overrides Celery's internals. Each has a test that fails when Celery changes there."""

import contextlib
import logging
import time
from typing import Any

from celery import Celery
from celery.app.utils import Settings
from celery.events.dispatcher import EventDispatcher
from celery.loaders.app import AppLoader
from celery.worker.consumer import Consumer, Control, Events, Gossip, Heart, Mingle
from celery.worker.state import maybe_shutdown

from turnfold.storage.redis_errors import NO_MONITORING, NO_PERMISSION, cause_of
from turnfold.worker import logs

_FIRST_RECONNECT_SECONDS = 0.25
_SAME_SPELL_SECONDS = 5


class _OwnSettings(Settings):  # type: ignore[misc]
    """Celery's own prefer CELERY_BROKER_URL and the like to what an app was configured with."""

    broker_url = broker_read_url = broker_write_url = property(lambda self: self.get("broker_url"))
    result_backend = property(lambda self: None)


class _OwnLoader(AppLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        """Celery's own imports CELERY_CONFIG_MODULE."""
        return {}


def isolated_app(name: str) -> Any:
    """An app that takes nothing from a host application's variables, and does not replace the host's app."""
    # The only fixup would start Django, if DJANGO_SETTINGS_MODULE is set.
    app = Celery(name, set_as_current=False, loader=_OwnLoader, fixups=[])
    object.__setattr__(app.conf, "__class__", _OwnSettings)
    return app


class SteadyConsumer(Consumer):  # type: ignore[misc]
    steps: list[Any]
    _refusal: str | None = None
    _noted_at = 0.0

    def ensure_connected(self, conn: Any) -> Any:
        """Celery's own waits grow to 30 s, for which folds would stand still after Redis is back."""
        causes = set()

        def failed(error: Exception, wait: float) -> None:
            if (cause := cause_of(error)) not in causes:
                causes.add(cause)
                logs.event("redis_unavailable", logging.ERROR, error=f"Redis {cause}")

        conn.ensure_connection(
            failed,
            interval_start=_FIRST_RECONNECT_SECONDS,
            interval_step=_FIRST_RECONNECT_SECONDS,
            interval_max=2,
            callback=maybe_shutdown,
        )
        return super().ensure_connected(conn)

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        self._note(exc)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        with contextlib.suppress(Exception):
            self.connection.collect()
        self._note(exc)

    def _note(self, error: Exception) -> None:
        """Celery would try a server that connects and then refuses, as a replica does, with no pause."""
        cause, now = cause_of(error), time.monotonic()
        if cause == NO_PERMISSION and self._drop_monitoring():
            cause = NO_MONITORING
        if cause != self._refusal or now > self._noted_at + _SAME_SPELL_SECONDS:
            level = logging.WARNING if cause == NO_MONITORING else logging.ERROR
            logs.event("redis_unavailable", level, error=f"Redis {cause}")
        self._refusal, self._noted_at = cause, now
        time.sleep(_FIRST_RECONNECT_SECONDS)

    def _drop_monitoring(self) -> bool:
        """Events and remote control need rights that folds do not. False if they are gone already."""
        before = len(self.steps)
        self.steps = [step for step in self.steps if not isinstance(step, Control | Gossip | Heart | Mingle)]
        for step in self.steps:
            if isinstance(step, Events):
                step.send_events = False
        return len(self.steps) < before

    def on_ready(self) -> None:
        # No message is worth saving, and kombu would write a temporary file whenever it cannot put one back.
        self.task_consumer.channel.do_restore = False
        # A few in hand: on a busy worker, fetching one takes long enough to leave a slot idle.
        self.qos.increment_eventually(self.controller.concurrency // 8)
        super().on_ready()


class Dispatcher(EventDispatcher):  # type: ignore[misc]
    """Celery's own empties its buffer after sending it, and so drops what pool threads added meanwhile.

    Flower would then show a running fold as received, or a finished one as running, for ever.
    """

    def flush(self, errors: bool = True, groups: bool = True) -> None:
        super().flush(errors, groups=False)
        if not groups:
            return
        with self.mutex:
            for group, events in list(self._group_buffer.items()):
                if batch := events[:]:
                    del events[: len(batch)]
                    self._publish(batch, self.producer, f"{group}.multi")
