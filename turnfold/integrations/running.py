"""Runs a program on either client."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnfold.async_client import AsyncTurnfold
from turnfold.client import Turnfold
from turnfold.errors import ConversationChanged, InvalidSettings
from turnfold.operations import Program, T

Client = Turnfold | AsyncTurnfold

_TRIES = 50


def check_client(client: object) -> Client:
    if not isinstance(client, Turnfold | AsyncTurnfold):
        raise InvalidSettings(
            f"the client is of type {type(client).__name__}; pass a Turnfold or an AsyncTurnfold."
        )
    return client


def run(client: Client, program: Program[T], *, connection: Any = None) -> T:
    if isinstance(client, AsyncTurnfold):
        raise InvalidSettings(
            "an AsyncTurnfold cannot serve a sync call. Await the async form, or pass a Turnfold, "
            "which serves both."
        )
    return client.run(program, connection=connection)


async def run_async(
    client: Client, program: Program[T], given: object = None, *, connection: Any = None
) -> T:
    if isinstance(client, AsyncTurnfold):
        return await client.run(program, given, connection=connection)
    return await asyncio.to_thread(client.run, program, connection=connection)


def retry(client: Client, start: Callable[[], Program[T]]) -> T:
    """Starts over whenever another writer came between the program's read and its write."""
    for _ in range(_TRIES - 1):
        with suppress(ConversationChanged):
            return run(client, start())
    return run(client, start())


async def retry_async(client: Client, start: Callable[[], Program[T]]) -> T:
    for _ in range(_TRIES - 1):
        with suppress(ConversationChanged):
            return await run_async(client, start())
    return await run_async(client, start())
