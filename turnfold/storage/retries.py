"""Which failed statements are sent again. Each of these failures has changed nothing."""

import random
import time

import psycopg

from turnfold.errors import StorageUnavailable
from turnfold.storage.connecting import LOCKED, READ_ONLY, translate
from turnfold.storage.statement import Statement

_CONFLICTS = ("40001", "40P01")
_LOCK_SECONDS = 10
_LONGEST_PAUSE = 0.4


def written_conversation(statement: Statement) -> str | None:
    """A write that waits only briefly for its conversation says so in its SQL, and names it first.

    It does the rest of its waiting here, without a connection.
    """
    if "briefly" in statement.sql and isinstance(statement.params, tuple):
        return str(statement.params[0])
    return None


def held_too_long(seconds: float) -> StorageUnavailable:
    return StorageUnavailable(
        f"this conversation stayed locked for {seconds:g} s, probably by an open transaction that appended "
        f"to it. End that sooner: a write waits {_LOCK_SECONDS} s, or TURNFOLD_STATEMENT_SECONDS if that is "
        "less. Nothing was changed."
    )


class Retries:
    def __init__(self, statement: Statement, seconds: float) -> None:
        self._statement, self._seconds = statement, seconds
        self._started = time.monotonic()
        self._pause = 0.002
        self._met_read_only = False

    def pause_after(self, error: psycopg.Error) -> float:
        """The seconds until the next try. Raises our own error if there is to be none."""
        waited = time.monotonic() - self._started
        if error.sqlstate == READ_ONLY and not self._met_read_only:
            # The session may be older than a failover, or than the end of a read-only spell.
            self._met_read_only = True
            return 0
        if error.sqlstate == LOCKED and written_conversation(self._statement) is not None:
            if waited >= (most := min(self._seconds, _LOCK_SECONDS)):
                raise held_too_long(most) from None
        elif error.sqlstate not in _CONFLICTS or waited >= self._seconds:
            raise translate(error) from None
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return self._pause * random.uniform(0.5, 1)
