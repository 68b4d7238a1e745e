"""All that overrides Celery's internals. Each has a test that fails when Celery changes there."""

import logging
from typing import Any

from celery.events.dispatcher import EventDispatcher
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

from turnfold.worker import logs

_FIRST_RECONNECT_SECONDS = 0.25


class SteadyConsumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery's own waits grow to 30 s, for which folds would stand still after Redis is back."""

        def failed(error: Exception, wait: float) -> None:
            if wait == _FIRST_RECONNECT_SECONDS:
                advice = "Check that it is running, and TURNFOLD_REDIS_URL."
                message = f"Redis cannot be reached ({type(error).__name__}). {advice}"
                logs.event("redis_unavailable", logging.ERROR, error=message)

        conn.ensure_connection(
            failed,
            interval_start=_FIRST_RECONNECT_SECONDS,
            interval_step=_FIRST_RECONNECT_SECONDS,
            interval_max=2,
            callback=maybe_shutdown,
        )
        return super().ensure_connected(conn)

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
