"""The model as a fold gets it: each call is paid from the pool's quota, and tells how the provider is."""

import logging
import random
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from turnfold.errors import ModelError, QuotaExceeded, StorageUnavailable
from turnfold.formats import Message
from turnfold.settings import Settings
from turnfold.steps.model import Reply
from turnfold.storage import coordination
from turnfold.storage.database import Database
from turnfold.storage.folds import Lease, Spent
from turnfold.storage.usage import Entry
from turnfold.tenants import split_key
from turnfold.worker import metrics, retries
from turnfold.worker.logs import event
from turnfold.worker.meter import Meter

if TYPE_CHECKING:
    from turnfold.summarizers.endpoint import Endpoint


class Provider:
    """One for the process."""

    def __init__(self, endpoint: "Endpoint", database: Database, settings: Settings) -> None:
        self.endpoint, self._database, self._settings = endpoint, database, settings
        self.meter = Meter(database)
        self._noted_success = 0.0

    def quota(self, lease: Lease, most: int) -> int:
        if lease.provider_paused:
            return 0
        if self._settings.calls_per_minute is None:
            return most
        return max(
            0,
            min(most, self._settings.calls_per_minute - self._database.run(coordination.calls_this_minute())),
        )

    def take_call(self, lease: Lease) -> None:
        if self._settings.calls_per_minute is not None or lease.provider_pauses:
            probe_seconds = min(5 * self._settings.retry_seconds, self._settings.call_seconds)
            if self._database.run(
                coordination.take_call(self._settings.calls_per_minute, probe_seconds, lease.attempts)
            ):
                raise QuotaExceeded("the pool has no call to give now.")

    def note(self, lease: Lease, error: ModelError | None, seconds: float) -> None:
        try:
            if error is None or error.kind not in retries.PROVIDER_KINDS:
                self._note_answer(lease, seconds)
            elif retries.blames_provider(error.kind, lease):
                self._note_failure(lease, error)
            elif lease.provider_pauses:
                self._database.run(coordination.end_probe())
        except StorageUnavailable:
            pass  # the reply is worth more than this note

    def _note_answer(self, lease: Lease, seconds: float) -> None:
        # Every fold would otherwise queue for one row.
        recently = time.monotonic() - self._noted_success < self._settings.retry_seconds / 2
        if lease.provider_failures or not recently:
            self._noted_success = time.monotonic()
            if self._database.run(coordination.note_success(seconds, probe=lease.provider_pauses > 0)):
                event("provider_recovered")

    def _note_failure(self, lease: Lease, error: ModelError) -> None:
        pause = retries.backoff(lease.provider_pauses, self._settings.retry_seconds, random.random())
        asked = retries.asked_delay(error.retry_after) or None
        at_once = error.kind != "unavailable" or asked is not None
        self._noted_success = 0.0
        if self._database.run(
            coordination.note_failure(error.kind, str(error), at_once=at_once, pause=pause, retry_after=asked)
        ):
            event("provider_failing", logging.ERROR, kind=error.kind, error=str(error))


class QuotaModel:
    """One for each fold."""

    def __init__(self, provider: Provider, lease: Lease, spent: Spent) -> None:
        self._provider, self._lease, self._spent = provider, lease, spent

    @property
    def name(self) -> str:
        return self._provider.endpoint.name

    @property
    def window(self) -> int:
        return self._provider.endpoint.window

    def complete(
        self, messages: Sequence[Message], *, max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Reply:
        self._provider.take_call(self._lease)
        call = self._provider.meter.count_call(
            split_key(self._lease.conversation_id)[0], "default", self.name
        )
        self._spent.calls += 1
        started = time.monotonic()
        try:
            reply = self._provider.endpoint.complete(messages, max_tokens=max_tokens, schema=schema)
        except ModelError as error:
            self._record(call, error, error.usage, started)
            raise
        self._record(call, None, (reply.prompt_tokens, reply.completion_tokens), started)
        return reply

    def _record(self, call: Entry, error: ModelError | None, usage: tuple[int, int], started: float) -> None:
        self._spent.prompt_tokens += usage[0]
        self._spent.completion_tokens += usage[1]
        seconds = time.monotonic() - started
        self._provider.meter.count_tokens(call, *usage)
        metrics.record_call(error.kind if error else "ok", usage, seconds)
        self._provider.note(self._lease, error, seconds)
