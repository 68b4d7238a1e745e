"""The leases that this process holds."""

import contextlib
from collections.abc import Iterator
from uuid import UUID

from turnfold.errors import StorageUnavailable
from turnfold.storage import folds
from turnfold.storage.database import Database
from turnfold.storage.folds import Lease, Retry, Spent


class Leases:
    def __init__(self, database: Database, upkeep: Database, worker: str, seconds: float) -> None:
        """`upkeep` has a connection of its own, so that busy folds cannot delay a renewal."""
        self._database, self._upkeep, self._worker, self._seconds = database, upkeep, worker, seconds
        self._held: dict[UUID, Lease] = {}

    def __len__(self) -> int:
        return len(self._held)

    @contextlib.contextmanager
    def hold(self, conversation_id: str) -> Iterator[Lease | None]:
        """A lease that its fold did not end is no longer renewed, and lapses."""
        lease = self._database.run(folds.claim(conversation_id, self._worker, self._seconds))
        if lease is None:
            yield None
            return
        self._held[lease.token] = lease
        try:
            yield lease
        finally:
            del self._held[lease.token]

    def renew(self) -> None:
        if held := list(self._held.values()):
            self._upkeep.run(folds.renew(held, self._seconds))

    def hand_back_all(self) -> None:
        with contextlib.suppress(StorageUnavailable):
            for lease in list(self._held.values()):
                self._upkeep.run(folds.hand_back(lease, Retry(parked=lease.parked), Spent()))
