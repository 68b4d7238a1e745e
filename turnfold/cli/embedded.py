"""What `demo` and `dev` share: the choice of summarizer, a worker, and a clean stop on a signal."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnfold.settings import LOCAL_MODEL, Settings
from turnfold.stack import Postgres, Redis, Worker


def uses_model(settings: Settings) -> bool:
    return settings.model != LOCAL_MODEL and bool(settings.openai_api_key or settings.openai_base_url)


def describe_summarizer(settings: Settings) -> str:
    if uses_model(settings):
        return f"the model {settings.model_name}"
    local = "local. It picks sentences from the turns, and calls no model"
    return (
        local
        if settings.model == LOCAL_MODEL
        else f"{local}.\nFor a model, set OPENAI_API_KEY or OPENAI_BASE_URL"
    )


def embedded_worker(folder: Path, postgres: Postgres, redis: Redis, settings: Settings, name: str) -> Worker:
    """It runs in the caller's folder, so that it reads the same .env and finds the same plug-ins."""
    env = {"TURNFOLD_CALL_SECONDS": str(settings.call_seconds)}
    env |= {} if uses_model(settings) else {"TURNFOLD_MODEL": LOCAL_MODEL}
    return Worker(folder, postgres.url, redis.url, name=name, env=env, cwd=Path.cwd())


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Makes SIGTERM and a closed terminal unwind the stack, as Ctrl-C does."""
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
