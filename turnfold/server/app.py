"""Puts the server together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from turnfold.async_client import AsyncTurnfold
from turnfold.errors import TurnfoldError
from turnfold.server import api, errors, health, inspector, openapi, proxy
from turnfold.server.gate import Gate
from turnfold.server.keyring import Keyring

# The proxy has few routes, and trying all the others first would delay each first token.
ROUTERS = [proxy.router, *api.ROUTERS, inspector.router, health.router]


def create_app(client: AsyncTurnfold) -> FastAPI:
    """The app closes `client` when it stops."""
    keyring = Keyring(client)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with client:
            yield
            keyring.close()

    app = FastAPI(
        title="Turnfold",
        version=version("turnfold"),
        description=openapi.DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,  # both pages load scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"logs": False},  # they quote exceptions, which may quote a message
    )
    app.state.client, app.state.keyring = client, keyring
    proxy.prepare(app, client.settings)
    app.add_middleware(Gate, keyring=keyring, settings=client.settings)
    for kind in (TurnfoldError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, errors.handle)
    for router in ROUTERS:
        app.include_router(router)
    generate = app.openapi
    vars(app)["openapi"] = cache(lambda: openapi.complete(generate()))
    return app
