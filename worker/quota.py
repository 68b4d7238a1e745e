"""The model as a fold gets it: each call is paid from the quotas, counted, and tells how the endpoint is."""

import logging
import random
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from turnfold.errors import ModelError, QuotaExceeded, StorageUnavailable
from turnfold.formats import Message
from turnfold.steps.model import Reply
from turnfold.storage import endpoints
from turnfold.storage.database import Database
from turnfold.storage.folds import Lease, Spent
from turnfold.storage.lanes import Claim
from turnfold.storage.usage import Entry
from turnfold.summarizers.declared import Declared
from turnfold.worker import metrics, retries
from turnfold.worker.logs import event
from turnfold.worker.meter import Meter

if TYPE_CHECKING:
    from turnfold.summarizers.endpoint import Endpoint


class Provider:
    """One for each endpoint in the process."""

    def __init__(self, declared: Declared, endpoint: "Endpoint", database: Database, meter: Meter) -> None:
        self.name, self.settings, self.reword = declared.name, declared.settings, declared.reword
        self.endpoint, self.database, self.meter = endpoint, database, meter
        self._noted_success = 0.0

    def learned(self) -> list[str]:
        return [self.reword(line) for line in self.endpoint.learned()]

    def note(self, lease: Lease, error: ModelError | None, seconds: float) -> None:
        try:
            if error is None or error.kind not in retries.PROVIDER_KINDS:
                self._note_answer(lease, seconds)
            elif retries.blames_provider(error.kind, lease):
                self._note_failure(lease, error)
            elif lease.provider_pauses:
                self.database.run(endpoints.end_probe(self.name))
        except StorageUnavailable:
            pass  # the reply is worth more than this note

    def _note_answer(self, lease: Lease, seconds: float) -> None:
        # Every fold would otherwise queue for one row.
        recently = time.monotonic() - self._noted_success < self.settings.retry_seconds / 2
        if lease.provider_failures or not recently:
            self._noted_success = time.monotonic()
            if self.database.run(endpoints.note_success(self.name, seconds, probe=lease.provider_pauses > 0)):
                event("provider_recovered", endpoint=self.name)

    def _note_failure(self, lease: Lease, error: ModelError) -> None:
        pause = retries.backoff(lease.provider_pauses, self.settings.retry_seconds, random.random())
        asked = retries.asked_delay(error.retry_after) or None
        at_once = error.kind != "unavailable" or asked is not None
        self._noted_success = 0.0
        if self.database.run(
            endpoints.note_failure(
                self.name, error.kind, str(error), at_once=at_once, pause=pause, retry_after=asked
            )
        ):
            event("provider_failing", logging.ERROR, endpoint=self.name, kind=error.kind, error=str(error))


class QuotaModel:
    """One for each fold."""

    def __init__(self, provider: Provider, claim: Claim, spent: Spent) -> None:
        self._provider, self._claim, self._spent = provider, claim, spent
        self._database, self._settings = provider.database, provider.settings
        self._account = (claim.tenant, provider.name, provider.settings.calls_per_minute)
        self._is_limited = claim.has_own_quota or provider.settings.calls_per_minute is not None
        self._limited_by: str | None = None

    @property
    def name(self) -> str:
        return self._provider.endpoint.name

    @property
    def window(self) -> int:
        return self._provider.endpoint.window

    @property
    def is_paused(self) -> bool:
        """The pause may have begun after the claim."""
        claim = self._claim
        return claim.provider_pauses > 0 or claim.provider_paused > 0 or self._limited_by == "paused"

    def quota(self, most: int) -> int:
        if self._claim.provider_paused:
            return 0
        if not self._is_limited:
            return most
        calls, self._limited_by = self._database.run(
            endpoints.calls_left(*self._account, begun=self._spent.calls > 0)
        )
        return max(0, most if calls is None else min(most, calls))

    def wait_for_quota(self, seconds: float) -> str:
        """Keeps the tenant's share for a fold that is back in that time. Returns the limit that it met."""
        if self._limited_by not in ("endpoint", None):
            return f"the tenant's {self._limited_by} in `turnfold tenant list`"
        if self._limited_by == "endpoint":
            self._database.run(endpoints.note_wait(self._claim.tenant, self._provider.name, seconds))
        return self._provider.reword("TURNFOLD_CALLS_PER_MINUTE")

    def complete(
        self, messages: Sequence[Message], *, max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Reply:
        provider = self._provider
        self._take_call()
        call = provider.meter.count_call(self._claim.tenant, provider.name, self.name)
        self._spent.calls += 1
        started = time.monotonic()
        try:
            reply = provider.endpoint.complete(messages, max_tokens=max_tokens, schema=schema)
        except ModelError as error:
            error.args = (provider.reword(str(error)),)
            self._record(call, error, error.usage, started)
            raise
        self._record(call, None, (reply.prompt_tokens, reply.completion_tokens), started)
        return reply

    def _take_call(self) -> None:
        if self._is_limited or self._claim.provider_pauses:
            taking = endpoints.take_call(
                *self._account,
                begun=self._spent.calls > 0,
                probe_seconds=min(5 * self._settings.retry_seconds, self._settings.call_seconds),
                attempts=self._claim.attempts,
            )
            if refusal := self._database.run(taking):
                self._limited_by = refusal
                raise QuotaExceeded("the pool has no call to give now.")

    def _record(self, call: Entry, error: ModelError | None, usage: tuple[int, int], started: float) -> None:
        self._spent.prompt_tokens += usage[0]
        self._spent.completion_tokens += usage[1]
        seconds = time.monotonic() - started
        self._provider.meter.count_tokens(call, *usage)
        metrics.record_call(self._provider.name, error.kind if error else "ok", usage, seconds)
        self._provider.note(self._claim, error, seconds)
