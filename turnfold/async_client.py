"""The async client."""

import asyncio
from collections.abc import Sequence
from datetime import date, datetime
from os import PathLike
from typing import Any, Literal, Self

from turnfold import tracing
from turnfold.context import Context
from turnfold.encoders.registry import Encoder
from turnfold.messages.turn import Metadata, Turn
from turnfold.operations import (
    Operations,
    accounts,
    branches,
    corrections,
    deadline_after,
    erasure,
    listing,
    pauses,
)
from turnfold.operations.accounts import Limits, Usage
from turnfold.operations.core import copy_with
from turnfold.operations.corrections import KnownFact
from turnfold.operations.listing import Conversation
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.storage import policies
from turnfold.storage.database import AsyncDatabase
from turnfold.storage.offloading import offloaded
from turnfold.storage.statement import Program, T
from turnfold.storage.transaction import run_in_async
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

    def tenant(self, name: str) -> Self:
        return copy_with(self, operations=self.operations.confined_to(name))

    async def append(
        self,
        id: str,
        message_or_list: object,
        *,
        key: str | None = None,
        at: datetime | None = None,
        pinned: bool = False,
        policy: str | Policy | None = None,
        user: str | None = None,
        metadata: Metadata | Sequence[Metadata | None] | None = None,
        connection: Any = None,
    ) -> int:
        program = self.operations.append(
            id, message_or_list, key, at, pinned, policy, connection is not None, user, metadata
        )
        return await self.run(program, message_or_list, connection=connection)

    async def context(
        self,
        id: str,
        *,
        max_tokens: int | None = None,
        query: str | None = None,
        recall_tokens: int | None = None,
        scope: Literal["conversation", "user"] = "conversation",
        connection: Any = None,
    ) -> Context:
        return await self.run(
            self.operations.context(id, max_tokens, query, recall_tokens, scope), connection=connection
        )

    async def history(
        self,
        id: str,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int | None = None,
        connection: Any = None,
    ) -> list[Turn]:
        return await self.run(self.operations.history(id, after, limit, before), connection=connection)

    async def search(
        self,
        id: str,
        query: str,
        *,
        limit: int = 10,
        scope: Literal["conversation", "user"] = "conversation",
        connection: Any = None,
    ) -> list[Turn]:
        return await self.run(self.operations.search(id, query, limit, scope), connection=connection)

    async def compact(self, id: str, *, connection: Any = None) -> None:
        await self.run(self.operations.compact(id), connection=connection)

    async def wait(self, id: str, timeout: float | None = 60) -> None:
        deadline = deadline_after(timeout)
        for pause in pauses():
            if await self.run(self.operations.is_caught_up(id, deadline)):
                return
            await asyncio.sleep(pause)

    async def rewind(self, id: str, to_seq: int, *, connection: Any = None) -> int:
        return await self.run(self.operations.rewind(id, to_seq), connection=connection)

    async def redact(self, id: str, seq: int, *, copies: bool = False, connection: Any = None) -> None:
        program = (
            branches.redact_everywhere(self.operations, id, seq)
            if copies
            else self.operations.redact(id, seq)
        )
        await self.run(program, connection=connection)

    async def delete(self, id: str, *, connection: Any = None) -> bool:
        return await self.run(self.operations.delete(id), connection=connection)

    async def conversation(self, id: str, *, connection: Any = None) -> Conversation | None:
        return await self.run(listing.conversation(self.operations, id), connection=connection)

    async def conversations(
        self, *, user: str | None = None, limit: int = 50, before: str | None = None, connection: Any = None
    ) -> list[Conversation]:
        return await self.run(
            listing.conversations(self.operations, user, limit, before), connection=connection
        )

    async def update(
        self,
        id: str,
        *,
        title: str | None = None,
        metadata: Metadata | None = None,
        merge: bool = False,
        connection: Any = None,
    ) -> None:
        await self.run(listing.update(self.operations, id, title, metadata, merge), connection=connection)

    async def update_turn(
        self, id: str, seq: int, *, metadata: Metadata, merge: bool = False, connection: Any = None
    ) -> None:
        await self.run(listing.update_turn(self.operations, id, seq, metadata, merge), connection=connection)

    async def fork(self, id: str, new_id: str, at_seq: int | None = None, *, connection: Any = None) -> int:
        return await self.run(branches.fork(self.operations, id, new_id, at_seq), connection=connection)

    async def copies(self, id: str, seq: int, *, connection: Any = None) -> list[str]:
        return await self.run(branches.copies(self.operations, id, seq), connection=connection)

    async def sync(
        self,
        id: str,
        messages: Sequence[object],
        *,
        user: str | None = None,
        policy: str | Policy | None = None,
        keep_replaced_as: str | None = None,
        connection: Any = None,
    ) -> int:
        program = branches.sync(self.operations, id, messages, user, policy, keep_replaced_as)
        return await self.run(program, messages, connection=connection)

    async def facts(
        self, id: str | None = None, *, user: str | None = None, connection: Any = None
    ) -> list[KnownFact]:
        return await self.run(corrections.facts(self.operations, id, user), connection=connection)

    async def remember(self, id: str, text: str, *, connection: Any = None) -> KnownFact:
        return await self.run(corrections.remember(self.operations, id, text), connection=connection)

    async def forget(self, fact_id: str, *, connection: Any = None) -> None:
        await self.run(corrections.forget(self.operations, fact_id), connection=connection)

    async def export_user(self, user: str, *, connection: Any = None) -> dict[str, Any]:
        return await self.run(erasure.export_user(self.operations, user), connection=connection)

    async def delete_user(self, user: str, *, connection: Any = None) -> int:
        return await self.run(erasure.delete_user(self.operations, user), connection=connection)

    async def delete_tenant(self, *, connection: Any = None) -> int:
        return await self.run(erasure.delete_tenant(self.operations), connection=connection)

    async def usage(self, since: date | None = None, *, connection: Any = None) -> list[Usage]:
        return await self.run(accounts.usage(self.operations, since), connection=connection)

    async def limits(self, *, connection: Any = None) -> Limits:
        return await self.run(accounts.limits(self.operations), connection=connection)

    async def set_limits(self, tenant: str, limits: Limits, *, connection: Any = None) -> None:
        await self.run(accounts.set_limits(self.operations, tenant, limits), connection=connection)

    async def set_policy(self, policy: Policy, *, connection: Any = None) -> None:
        await self.run(policies.store(policy, tenant=self.operations.tenant), connection=connection)

    async def get_policy(self, name: str = "default", *, connection: Any = None) -> Policy:
        return await self.run(policies.read(name, self.operations.tenant), connection=connection)

    async def run(self, program: Program[T], given: object = None, *, connection: Any = None) -> T:
        """`given` is what the program will work through before it has read anything."""
        steps = offloaded(program, given)
        try:
            return await (
                self._database.run(steps) if connection is None else run_in_async(connection, steps)
            )
        except BaseException as error:
            tracing.abandon(program, error)
            raise

    async def close(self) -> None:
        if not self.operations.is_confined:
            await asyncio.to_thread(self.operations.publisher.close)
            self._database.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
