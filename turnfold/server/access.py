"""What a route asks for to learn its caller: `caller: Reader`, `Writer` or `Operator`."""

from typing import Annotated

from fastapi import Depends, Request

from turnfold.async_client import AsyncTurnfold
from turnfold.server.errors import Refused
from turnfold.server.gate import CALLER
from turnfold.server.keyring import Caller


async def reader(request: Request) -> Caller:
    caller: Caller = request.scope[CALLER]
    return caller


async def writer(request: Request) -> Caller:
    caller = await reader(request)
    if caller.read_only:
        raise forbidden("this key is read-only. Use one that was made without --read-only.")
    return caller


async def operator(request: Request) -> Caller:
    caller = await reader(request)
    if not caller.operator:
        raise forbidden("only an operator's key sees this. `turnfold key create --operator` makes one.")
    return caller


def forbidden(message: str) -> Refused:
    return Refused(403, "Forbidden", message)


def unconfined(request: Request) -> AsyncTurnfold:
    """The server's own client, for its settings and for what belongs to no tenant."""
    client: AsyncTurnfold = request.app.state.client
    return client


Reader = Annotated[Caller, Depends(reader)]
Writer = Annotated[Caller, Depends(writer)]
Operator = Annotated[Caller, Depends(operator)]
