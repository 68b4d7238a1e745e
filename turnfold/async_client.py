"""The async client."""

import asyncio
from datetime import datetime
from functools import partial
from os import PathLike
from typing import Any, Self

from turnfold.context import Context
from turnfold.encoders.registry import Encoder
from turnfold.messages.turn import Turn
from turnfold.operations import Operations, deadline_after, pauses
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.storage import policies
from turnfold.storage.database import AsyncDatabase, drive_async
from turnfold.storage.offloading import offloaded
from turnfold.storage.statement import Program, T
from turnfold.storage.transaction import execute_in_async
from turnfold.text.tokens import Counter


class AsyncTurnfold:
    """The methods of `Turnfold`, awaited."""

    def __init__(
        self,
        database_url: str | None = None,
        redis_url: str | None = None,
        *,
        count_tokens: Counter | None = None,
        encoder: Encoder | str | PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        named, own = (encoder, None) if isinstance(encoder, str | PathLike) else (None, encoder)
        self.settings = Settings.load(
            database_url=database_url, redis_url=redis_url, encoder=named, **settings
        )
        self._database = AsyncDatabase(self.settings)
        self.operations = Operations(self.settings, count_tokens, own)

    async def append(
        self,
        id: str,
        message_or_list: object,
        *,
        key: str | None = None,
        at: datetime | None = None,
        pinned: bool = False,
        policy: str | Policy | None = None,
        connection: Any = None,
    ) -> int:
        program = self.operations.append(id, message_or_list, key, at, pinned, policy, connection is not None)
        if connection is None:
            return await self.run(program, message_or_list)
        return await drive_async(offloaded(program, message_or_list), partial(execute_in_async, connection))

    async def context(
        self,
        id: str,
        *,
        max_tokens: int | None = None,
        query: str | None = None,
        recall_tokens: int | None = None,
    ) -> Context:
        return await self.run(self.operations.context(id, max_tokens, query, recall_tokens))

    async def history(self, id: str, *, after: int = 0, limit: int | None = None) -> list[Turn]:
        return await self.run(self.operations.history(id, after, limit))

    async def search(self, id: str, query: str, *, limit: int = 10) -> list[Turn]:
        return await self.run(self.operations.search(id, query, limit))

    async def compact(self, id: str) -> None:
        await self.run(self.operations.compact(id))

    async def wait(self, id: str, timeout: float | None = 60) -> None:
        deadline = deadline_after(timeout)
        for pause in pauses():
            if await self.run(self.operations.is_caught_up(id, deadline)):
                return
            await asyncio.sleep(pause)

    async def rewind(self, id: str, to_seq: int) -> int:
        return await self.run(self.operations.rewind(id, to_seq))

    async def redact(self, id: str, seq: int) -> None:
        await self.run(self.operations.redact(id, seq))

    async def delete(self, id: str) -> bool:
        return await self.run(self.operations.delete(id))

    async def set_policy(self, policy: Policy) -> None:
        await self.run(policies.store(policy))

    async def get_policy(self, name: str = "default") -> Policy:
        return await self.run(policies.read(name))

    async def run(self, program: Program[T], given: object = None) -> T:
        """`given` is what the program will work through before it has read anything."""
        return await self._database.run(offloaded(program, given))

    async def close(self) -> None:
        await asyncio.to_thread(self.operations.publisher.close)
        self._database.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
