"""What workers share through Postgres: the quota, the provider's health, the sweep and heartbeats."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import func, select

from turnfold.models import pool, workers
from turnfold.recall.analyzer import with_encoder
from turnfold.storage import queries, requeue, status
from turnfold.storage.statement import Program, Statement

# Calls that were in flight when the pause began say nothing new, so they do not lengthen it.
_FAILURE = """
WITH old AS (
    SELECT *, coalesce(paused_until > now(), false) AS paused,
        %(at_once)s OR pauses > 0 OR failures + 1 >= 3 AS trips
    FROM turnfold.pool FOR UPDATE
)
UPDATE turnfold.pool SET
    failures = old.failures + 1,
    pauses = old.pauses + (old.trips AND NOT old.paused)::integer,
    paused_until = greatest(
        old.paused_until,
        CASE WHEN old.trips AND NOT old.paused THEN now() + make_interval(secs => %(pause)s) END,
        now() + make_interval(secs => %(retry_after)s)
    ),
    probe_until = NULL,
    error_kind = CASE WHEN old.trips THEN %(kind)s END,
    error = CASE WHEN old.trips THEN %(error)s END
FROM old RETURNING old.trips AND old.error_kind IS DISTINCT FROM %(kind)s
"""
# A call that began before the outage may still succeed, so only a probe ends the pause.
_SUCCESS = """
WITH old AS (SELECT pauses, pauses > 0 AND NOT %(probe)s AS straggler FROM turnfold.pool FOR UPDATE)
UPDATE turnfold.pool SET
    failures = 0, pauses = 0, probe_until = NULL, error_kind = NULL, error = NULL,
    succeeded_at = greatest(succeeded_at, now() - make_interval(secs => %(seconds)s))
FROM old WHERE NOT old.straggler RETURNING old.pauses > 0
"""
# One that was rate limited may have been told how long to wait.
_HURRY = """
UPDATE turnfold.conversations SET retry_at = NULL, sweep_at = now()
WHERE id = ANY (ARRAY(
    SELECT id FROM turnfold.conversations
    WHERE sweep_at > now() AND retry_at > now() AND lease IS NULL AND NOT parked AND strikes = 0
        AND error_kind IS DISTINCT FROM 'rate_limited'
    ORDER BY sweep_at LIMIT 5000 FOR NO KEY UPDATE SKIP LOCKED
))
"""
# Two lanes: those that have waited longest, and those written to last. Each looks at one end of the index.
_SWEEP = """
WITH oldest AS (
    SELECT id FROM turnfold.conversations WHERE sweep_at <= now() AND id = ANY (ARRAY(
        SELECT id FROM turnfold.conversations WHERE sweep_at <= now() AND id <> ALL (%(queued)s::text[])
        ORDER BY sweep_at LIMIT 200 + %(limit)s
    )) ORDER BY due_at LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
), live AS (
    SELECT id FROM turnfold.conversations WHERE sweep_at <= now() AND id = ANY (ARRAY(
        SELECT id FROM turnfold.conversations WHERE sweep_at <= now() AND id <> ALL (%(queued)s::text[])
        ORDER BY sweep_at DESC LIMIT 200 + %(limit)s
    )) ORDER BY updated_at DESC LIMIT %(live)s FOR NO KEY UPDATE SKIP LOCKED
)
UPDATE turnfold.conversations
SET sweep_at = greatest(now() + make_interval(secs => %(again)s), lease_until, retry_at)
WHERE id = ANY (ARRAY(
    SELECT id FROM live UNION ALL SELECT id FROM oldest WHERE id NOT IN (SELECT id FROM live) LIMIT %(limit)s
)) RETURNING id
"""
_HEARTBEAT = """
INSERT INTO turnfold.workers
    (name, model, concurrency, calls_per_minute, analyzer, learned, started_at, alive_until)
VALUES (%s, %s, %s, %s, %s, %s::json, now(), now() + make_interval(secs => %s))
ON CONFLICT (name) DO UPDATE SET model = excluded.model, concurrency = excluded.concurrency,
    calls_per_minute = excluded.calls_per_minute, analyzer = excluded.analyzer,
    learned = excluded.learned, alive_until = excluded.alive_until
"""
_END_PROBE = pool.update().where(pool.c.probe_until.is_not(None)).values(probe_until=None)
_PAUSED = select(func.greatest(pool.c.paused_until, pool.c.probe_until) > func.now())
_LOAD = status.BACKLOG.add_columns(select(pool.c.pauses > 0).label("provider_failing"))


def calls_this_minute() -> Program[int]:
    rows = yield Statement("SELECT turnfold.calls_this_minute()")
    return int(rows[0][0])


def take_call(per_minute: int | None, probe_seconds: float, attempts: int) -> Program[float]:
    """Returns 0, or the seconds to wait."""
    rows = yield Statement("SELECT turnfold.take_call(%s, %s, %s)", (per_minute, probe_seconds, attempts))
    return float(rows[0][0])


def note_failure(
    kind: str, error: str, *, at_once: bool, pause: float, retry_after: float | None
) -> Program[bool]:
    """Returns whether this is news, so that one worker logs it once."""
    params = {"kind": kind, "error": error, "at_once": at_once, "pause": pause, "retry_after": retry_after}
    rows = yield Statement(_FAILURE, params)
    return bool(rows[0][0])


def note_success(seconds: float, *, probe: bool) -> Program[bool]:
    """Returns whether this ended an outage. If so, what was backing off is due at once."""
    rows = yield Statement(_SUCCESS, {"seconds": seconds, "probe": probe})
    if recovered := bool(rows and rows[0][0]):
        yield Statement(_HURRY)
    return recovered


def end_probe() -> Program[None]:
    yield from queries.rows(_END_PROBE)


def is_paused() -> Program[bool]:
    return bool((yield from queries.scalar(_PAUSED)))


def sweep(limit: int, live: int, queued: list[str], again_seconds: float) -> Program[list[str]]:
    """Conversations that are due, or whose lease has lapsed. Up to `live` of them may jump the backlog."""
    rows = yield Statement(_SWEEP, {"limit": limit, "live": live, "queued": queued, "again": again_seconds})
    return [row[0] for row in rows]


def load() -> Program[Any]:
    """The backlog as `turnfold status` gives it, and `provider_failing`."""
    return queries.one(_LOAD)


def join() -> Program[None]:
    """A new worker may bring the fix for a wrong key or model, so it tries at once."""
    if (yield from requeue.end_setup_pause()):
        yield Statement(_HURRY)
    yield from queries.rows(workers.delete().where(workers.c.alive_until < func.now() - timedelta(hours=1)))


def heartbeat(
    name: str,
    model: str,
    concurrency: int,
    per_minute: int | None,
    seconds: float,
    learned: Sequence[str] = (),
    encoder: str | None = None,
) -> Program[None]:
    yield Statement(
        _HEARTBEAT,
        (name, model, concurrency, per_minute, with_encoder(encoder), json.dumps(learned), seconds),
    )


def leave(name: str) -> Program[None]:
    yield from queries.rows(workers.delete().where(workers.c.name == name))
