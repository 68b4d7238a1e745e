"""The servers and the worker that an evaluation runs on."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from turnfold.client import Turnfold
from turnfold.encoders.configured import load
from turnfold.errors import InvalidSettings
from turnfold.migrations import migrate
from turnfold.plugins import load_plugins
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.stack import Postgres, Redis, Worker, free_port, scratch_folder
from turnfold.storage import playback
from turnfold.storage.database import Database

POLICY = "turnfold-eval"
# Pauses come from the turns' own times, so the stored policy waits for one that the wall clock never gives.
STAGED_PAUSE_SECONDS = 365 * 86400


@dataclass(frozen=True)
class Pipeline:
    tf: Turnfold
    database: Database
    worker: Worker


@contextmanager
def pipeline(settings: Settings, policy: Policy, database_url: str | None = None) -> Iterator[Pipeline]:
    """Only `database_url` can name a database that is not embedded: the settings' URLs are never used."""
    if settings.encoder:
        # The client and the worker would go on without it, and the figures would be for words.
        load_plugins(settings.plugins)
        load(settings.encoder, download=True)
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        url = database_url or stack.enter_context(Postgres(folder / "postgres", durable=False)).url
        redis = stack.enter_context(Redis(folder / "redis"))
        database = stack.enter_context(closing(Database(replace(settings, database_url=url))))
        _refuse_one_in_use(database)
        migrate(url)
        tf = stack.enter_context(Turnfold(url, redis.url))
        tf.set_policy(
            replace(policy, name=POLICY, quiet_seconds=policy.quiet_seconds and STAGED_PAUSE_SECONDS)
        )
        name = f"eval-{secrets.token_hex(3)}"
        if database_url:
            _clear(tf, database, name)  # what a killed run left
            stack.callback(_clear, tf, database, name)
        env = {
            "TURNFOLD_MODEL": settings.model_name,
            "TURNFOLD_LOG_LEVEL": "INFO",  # the outcomes of folds are read from the log
            # A worker of the user's may hold the configured port.
            "TURNFOLD_METRICS_PORT": settings.metrics_port and free_port(),
        }
        # It runs in the caller's folder, so that it reads the same .env and finds the same plug-ins.
        worker = Worker(folder, url, redis.url, name=name, env=env, cwd=Path.cwd())
        stack.callback(worker.kill)
        yield Pipeline(tf, database, worker.start())


def _refuse_one_in_use(database: Database) -> None:
    """Our worker would fold its conversations with the model under test, and its workers would fold ours."""
    if database.run(playback.is_in_use(POLICY)):
        raise InvalidSettings(
            "that database holds conversations or has a running worker, and was left as it is. "
            "Name an empty one, or leave out --database-url to use an embedded Postgres."
        )


def _clear(tf: Turnfold, database: Database, worker: str) -> None:
    for id in database.run(playback.following(POLICY)):
        tf.delete(id)
    database.run(playback.forget_workers(worker))
