"""A worker's place in the pool: joining, heartbeats and leaving."""

import json
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import func, select

from turnfold.models import pool, workers
from turnfold.recall.analyzer import with_encoder
from turnfold.storage import endpoints, queries, status
from turnfold.storage.queries import Record
from turnfold.storage.statement import Program, Statement

_HEARTBEAT = """
INSERT INTO turnfold.workers
    (name, model, concurrency, calls_per_minute, analyzer, learned, endpoints, started_at, alive_until)
VALUES (%s, %s, %s, %s, %s, %s::json, %s::json, now(), now() + make_interval(secs => %s))
ON CONFLICT (name) DO UPDATE SET model = excluded.model, concurrency = excluded.concurrency,
    calls_per_minute = excluded.calls_per_minute, analyzer = excluded.analyzer,
    learned = excluded.learned, endpoints = excluded.endpoints, alive_until = excluded.alive_until
"""
_LOAD = status.BACKLOG.add_columns(
    select(pool.c.pauses > 0).label("provider_failing"),
    queries.as_records(status.ENDPOINTS).label("endpoints"),
)


def load() -> Program[Any]:
    """The backlog and the `endpoints` as `turnfold status` gives them, and `provider_failing`."""
    return queries.one(_LOAD)


def join(endpoint_names: Sequence[str] = ()) -> Program[None]:
    """A new worker may bring the fix for a wrong key or model, so it tries at once."""
    yield from endpoints.declare(list(endpoint_names))
    if paused := (yield from endpoints.end_setup_pauses()):
        yield from endpoints.hurry(paused)
    yield from queries.rows(workers.delete().where(workers.c.alive_until < func.now() - timedelta(hours=1)))


def heartbeat(
    name: str,
    model: str,
    concurrency: int,
    per_minute: int | None,
    seconds: float,
    learned: Sequence[str] = (),
    encoder: str | None = None,
    named: Mapping[str, Record] | None = None,
) -> Program[None]:
    """`named` has the `model` and `calls_per_minute` of each endpoint besides the default one."""
    about = (name, model, concurrency, per_minute, with_encoder(encoder))
    yield Statement(_HEARTBEAT, (*about, json.dumps(learned), json.dumps(named or {}), seconds))
    if named:
        yield from endpoints.declare(list(named))  # Postgres may have been away when the worker joined


def leave(name: str) -> Program[None]:
    yield from queries.rows(workers.delete().where(workers.c.name == name))
