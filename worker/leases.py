"""The leases that this process holds."""

import contextlib
import logging
from collections.abc import Iterator
from uuid import UUID

from turnfold.errors import StorageUnavailable
from turnfold.policy import guard
from turnfold.settings import Settings
from turnfold.storage import folds, lanes, stalls
from turnfold.storage.database import Database
from turnfold.storage.folds import Lease, Retry, Spent
from turnfold.storage.lanes import Claim, Quotas
from turnfold.worker import logs, metrics
from turnfold.worker.floor import Floor, Place
from turnfold.worker.progress import Progress

_MOST_STALLS = 2
_STALLED = (
    "it has stalled a worker twice, whose log has the frames. "
    "Fix the step, redact the turn or raise TURNFOLD_STALL_SECONDS; then run `turnfold retry`."
)


class _FoldObserver(guard.Observer):
    def __init__(self, conversation_id: str, progress: Progress, place: Place) -> None:
        self._conversation_id, self._progress, self._place = conversation_id, progress, place

    def running(self) -> contextlib.AbstractContextManager[None]:
        return self._progress.working_on(self._conversation_id)

    def calling_model(self) -> contextlib.AbstractContextManager[None]:
        return self._place.given_up()

    def raised(self, error: BaseException) -> None:
        logs.bug(error, conversation=self._conversation_id)


class Leases:
    def __init__(
        self,
        database: Database,
        upkeep: Database,
        worker: str,
        settings: Settings,
        progress: Progress,
        encoder: str | None,
    ) -> None:
        """`upkeep` has a connection of its own, so that busy folds cannot delay a renewal."""
        self._database, self._upkeep, self._worker = database, upkeep, worker
        self._seconds, self._parked_seconds = settings.lease_seconds, settings.parked_seconds
        self._progress, self._floor, self._encoder = progress, Floor(), encoder
        self._held: dict[UUID, Lease] = {}
        self._places: dict[UUID, Place] = {}
        self._last_tenant = ""

    def __len__(self) -> int:
        return len(self._held)

    @contextlib.contextmanager
    def hold(self, named: str, quotas: Quotas) -> Iterator[Claim | None]:
        """A lease on that conversation, or on another whose turn it is.

        One that its fold did not end is no longer renewed, and lapses.
        """
        lease = self._database.run(
            lanes.claim_next(named, self._last_tenant, quotas, self._worker, self._seconds, self._encoder)
        )
        if lease is not None:
            self._last_tenant = lease.tenant
        if lease is not None and lease.stalls >= _MOST_STALLS:
            self._park(lease)
            lease = None
        if lease is None:
            yield None
            return
        self._held[lease.token] = lease
        try:
            with self._observed(lease):
                yield lease
        finally:
            del self._held[lease.token]

    def done_computing(self, lease: Lease) -> None:
        """Storing may wait long for a row or for Postgres, and no other fold should wait with it."""
        self._places[lease.token].close()

    def renew(self) -> None:
        if held := list(self._held.values()):
            self._upkeep.run(folds.renew(held, self._seconds))

    def hand_back_all(self) -> None:
        with contextlib.suppress(StorageUnavailable):
            for lease in list(self._held.values()):
                self._upkeep.run(folds.hand_back(lease, Retry(parked=lease.parked), Spent()))

    @contextlib.contextmanager
    def _observed(self, lease: Lease) -> Iterator[None]:
        place = self._places[lease.token] = Place(self._floor, self._database, lease)
        observer = _FoldObserver(lease.conversation_id, self._progress, place)
        before = guard.observer.set(observer)
        try:
            place.take()
            with observer.running():
                yield
        finally:
            guard.observer.reset(before)
            self._places.pop(lease.token).close()

    def _park(self, lease: Lease) -> None:
        retry = Retry(self._parked_seconds, "stalled", _STALLED, failed=True, parked=True)
        self._database.run(stalls.allow_one_more(lease))
        if self._database.run(folds.hand_back(lease, retry, Spent())):
            metrics.record_failure("stalled")
            logs.event("stalling_parked", logging.ERROR, conversation=lease.conversation_id, error=_STALLED)
