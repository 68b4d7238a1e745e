"""What the pool is doing. Only `totals` reads more than the conversations that are due."""

from typing import Any

from turnfold.storage.statement import Program, Statement

Record = dict[str, Any]

LISTED = 10

_WORKERS = """
SELECT name, model, concurrency, calls_per_minute, date_part('epoch', now() - started_at) AS uptime_seconds,
    coalesce(running, 0) AS running
FROM turnfold.workers LEFT JOIN (
    SELECT worker AS name, count(*) AS running FROM turnfold.conversations
    WHERE sweep_at IS NOT NULL AND lease_until > now() GROUP BY worker
) leases USING (name)
WHERE alive_until > now() ORDER BY started_at, name
"""
_BACKLOG = """
SELECT count(*) FILTER (WHERE NOT parked) AS due,
    count(*) FILTER (WHERE lease_until > now()) AS running,
    count(*) FILTER (WHERE retry_at > now() AND NOT parked) AS backing_off,
    count(*) FILTER (WHERE draft_generation IS NOT NULL) AS rebuilding,
    count(*) FILTER (WHERE parked) AS parked,
    coalesce(sum(last_seq - settled_seq) FILTER (WHERE NOT parked), 0) AS unfolded_turns,
    coalesce(date_part('epoch', now() - min(due_at) FILTER (WHERE NOT parked)), 0) AS oldest_wait_seconds
FROM turnfold.conversations WHERE sweep_at IS NOT NULL
"""
_PROVIDER = """
SELECT pauses > 0 AS failing, error_kind, error,
    greatest(date_part('epoch', paused_until - now()), 0) AS paused_seconds,
    turnfold.calls_this_minute() AS quota_used
FROM turnfold.pool
"""
_RUNNING = f"""
SELECT id AS conversation, worker, last_seq - settled_seq AS unfolded_turns,
    date_part('epoch', now() - due_at) AS due_seconds
FROM turnfold.conversations WHERE sweep_at IS NOT NULL AND lease_until > now() ORDER BY due_at LIMIT {LISTED}
"""
_ERRORS = f"""
SELECT id AS conversation, error_kind AS kind, error, attempts, parked,
    date_part('epoch', now() - failed_at) AS failed_seconds_ago,
    greatest(date_part('epoch', retry_at - now()), 0) AS retry_seconds
FROM turnfold.conversations WHERE sweep_at IS NOT NULL AND error IS NOT NULL
ORDER BY parked DESC, failed_at DESC NULLS LAST LIMIT {LISTED}
"""
_SERVER = """
SELECT split_part(current_setting('server_version'), ' ', 1) AS version, current_database() AS name,
    current_setting('transaction_read_only')::boolean AS read_only
"""
_TOTALS = """
SELECT count(*) AS conversations, count(s.text) AS summarized, coalesce(sum(c.last_seq), 0) AS turns,
    coalesce(sum(c.calls), 0) AS calls, coalesce(sum(c.prompt_tokens), 0) AS prompt_tokens,
    coalesce(sum(c.completion_tokens), 0) AS completion_tokens,
    coalesce(sum(c.running_tokens), 0) AS history_tokens,
    coalesce(sum(turnfold.running_tokens(c.id, s.start_after) - s.tokens) FILTER (WHERE s.number > 0), 0)
        AS saved_tokens
FROM turnfold.conversations c
LEFT JOIN turnfold.summaries s ON s.conversation_id = c.id AND s.number = c.summary
"""


def one(query: str) -> str:
    """A query's only row, as a JSON object."""
    return f"(SELECT row_to_json(r) FROM ({query}) r)"


def many(query: str) -> str:
    return f"(SELECT coalesce(json_agg(r), '[]') FROM ({query}) r)"


def activity() -> Program[Record]:
    parts = {
        "backlog": one(_BACKLOG),
        "provider": one(_PROVIDER),
        "workers": many(_WORKERS),
        "running": many(_RUNNING),
        "errors": many(_ERRORS),
    }
    [row] = yield Statement(f"SELECT {', '.join(parts.values())}")
    return dict(zip(parts, row, strict=True))


def workers() -> Program[list[Record]]:
    """Those that are alive, oldest first."""
    rows = yield Statement(f"SELECT {many(_WORKERS)}")
    return list(rows[0][0])


def provider() -> Program[Record]:
    rows = yield Statement(f"SELECT {one(_PROVIDER)}")
    return dict(rows[0][0])


def totals() -> Program[Record]:
    rows = yield Statement(f"SELECT {one(_TOTALS)}", patient=True)
    return dict(rows[0][0])


def conversations_by_policy() -> Program[dict[str, int]]:
    return dict(
        (yield Statement("SELECT policy, count(*) FROM turnfold.conversations GROUP BY 1", patient=True))
    )


def server() -> Program[Record]:
    rows = yield Statement(f"SELECT {one(_SERVER)}")
    return dict(rows[0][0])


def revision() -> Program[str | None]:
    [(exists,)] = yield Statement("SELECT to_regclass('turnfold.alembic_version') IS NOT NULL")
    rows = (yield Statement("SELECT version_num FROM turnfold.alembic_version")) if exists else []
    return rows[0][0] if rows else None
