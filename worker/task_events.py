"""The task events that Flower shows."""

from celery.events.dispatcher import EventDispatcher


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
