"""Tells a frozen Postgres from a busy one, long before a statement's own deadline would."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from turnfold.errors import StorageUnavailable
from turnfold.settings import Settings
from turnfold.storage.database import AsyncDatabase
from turnfold.storage.statement import Statement, T

_SLOW_SECONDS = 0.5  # after these, Postgres is asked whether it is there
_SILENT_SECONDS = 1  # with no answer after these, it counts as down until it gives one


class Outage:
    def __init__(self, settings: Settings) -> None:
        self._database = AsyncDatabase(settings, 1)  # its own, so that the question waits behind nothing
        self._question: asyncio.Task[None] | None = None
        self._deadline = 0.0
        self._abandoned: set[asyncio.Task[Any]] = set()

    async def unless_down(self, work: Coroutine[Any, Any, T]) -> T:
        if self._is_asking() and asyncio.get_running_loop().time() >= self._deadline:
            work.close()
            raise _silent()
        task = asyncio.create_task(work)
        try:
            while not (await asyncio.wait([task], timeout=_SLOW_SECONDS))[0]:
                if not await self._answers(task) and not task.done():
                    raise _silent()
            return task.result()
        finally:
            # Not awaited: the driver first tries to cancel the statement, in the server that does not answer.
            if task.cancel():
                self._abandoned.add(task)
                task.add_done_callback(self._forget)

    def close(self) -> None:
        if self._question:
            self._question.cancel()
        self._database.close()

    def _is_asking(self) -> bool:
        return self._question is not None and not self._question.done()

    async def _answers(self, work: asyncio.Task[Any]) -> bool:
        now = asyncio.get_running_loop().time()
        if self._question is None or self._question.done():
            self._question, self._deadline = asyncio.create_task(self._ask()), now + _SILENT_SECONDS
        question = self._question
        left = max(0, self._deadline - now)
        await asyncio.wait([question, work], timeout=left, return_when=asyncio.FIRST_COMPLETED)
        return question.done()

    async def _ask(self) -> None:
        """Even a refusal is an answer: the work will then end by itself, one way or the other."""
        with contextlib.suppress(StorageUnavailable):
            await self._database.execute(Statement("SELECT"))

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._abandoned.discard(task)
        if not task.cancelled():
            task.exception()


def _silent() -> StorageUnavailable:
    return StorageUnavailable("Postgres does not answer. Check that it runs, and its load.")
