"""Runs the app under uvicorn."""

import os
import signal
import socket

import uvicorn
from fastapi import FastAPI

from turnfold.errors import InvalidSettings
from turnfold.settings import Settings
from turnfold.worker import logs

MAX_HEAD_BYTES = 2**16


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        made = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "the host is unknown"
        raise InvalidSettings(
            f"cannot listen on {host!r}, port {port}: {cause}. Pass another --host or --port."
        ) from None
    # asyncio turns off Nagle's algorithm only on a socket that names its protocol.
    return socket.socket(family, kind, protocol, made.detach())


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI, settings: Settings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # it would print what callers put in a URL
        server_header=False,
        # httptools takes headers of any size, and drops the body of a request that offers HTTP/2.
        http="h11",
        h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        ws="none",
        lifespan="on",
        timeout_keep_alive=75,  # longer than clients and load balancers keep an idle connection
        timeout_graceful_shutdown=round(settings.shutdown_seconds),
    )
    return uvicorn.Server(config)


def serve(app: FastAPI, listener: socket.socket, settings: Settings) -> None:
    """Until SIGINT or SIGTERM."""
    logs.configure(settings.log_level)
    server = server_for(app, settings)
    # uvicorn raises the signal again once it has stopped, which would make a clean stop look like a kill.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    logs.event("server_ready", url=url_of(listener))
    server.run([listener])
