"""Writes down every model call, whatever becomes of its fold."""

import contextlib
from collections import deque

from turnfold.errors import StorageUnavailable
from turnfold.storage import usage
from turnfold.storage.database import Database
from turnfold.storage.usage import Entry

_MOST_TOKENS = 2**31 - 1  # of one call; the figure is the endpoint's word


class Meter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: deque[Entry] = deque()

    def count_call(self, tenant: str, endpoint: str, model: str) -> Entry:
        """Before the call, so that it counts even if this worker is killed. Returns where its tokens go."""
        day = self._database.run(usage.add(Entry(tenant, None, endpoint, model, calls=1)))
        return Entry(tenant, day, endpoint, model)

    def count_tokens(self, call: Entry, prompt: int, completion: int) -> None:
        if prompt or completion:
            prompt, completion = min(prompt, _MOST_TOKENS), min(completion, _MOST_TOKENS)
            self._unwritten.append(call._replace(prompt_tokens=prompt, completion_tokens=completion))
            self.flush()

    def flush(self) -> None:
        """What Postgres does not take now is kept for the next time."""
        with contextlib.suppress(IndexError):
            while True:
                entry = self._unwritten.popleft()
                try:
                    self._database.run(usage.add(entry))
                except StorageUnavailable:
                    self._unwritten.append(entry)
                    return
