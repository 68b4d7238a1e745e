"""What workers share about each endpoint: its quota and its health."""

from turnfold.policy.endpoints import DEFAULT_ENDPOINT
from turnfold.storage.statement import Program, Statement

# Calls that were in flight when the pause began say nothing new, so they do not lengthen it.
_FAILURE = """
WITH old AS (
    SELECT *, coalesce(paused_until > now(), false) AS paused,
        %(at_once)s OR pauses > 0 OR failures + 1 >= 3 AS trips
    FROM turnfold.endpoints WHERE name = %(name)s FOR UPDATE
)
UPDATE turnfold.endpoints e SET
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
FROM old WHERE e.name = old.name RETURNING old.trips AND old.error_kind IS DISTINCT FROM %(kind)s
"""
# A call that began before the outage may still succeed, so only a probe ends the pause.
_SUCCESS = """
WITH old AS (
    SELECT name, pauses, pauses > 0 AND NOT %(probe)s AS straggler
    FROM turnfold.endpoints WHERE name = %(name)s FOR UPDATE
)
UPDATE turnfold.endpoints e SET
    failures = 0, pauses = 0, probe_until = NULL, error_kind = NULL, error = NULL,
    succeeded_at = greatest(succeeded_at, now() - make_interval(secs => %(seconds)s))
FROM old WHERE e.name = old.name AND NOT old.straggler RETURNING old.pauses > 0
"""
# One that was rate limited may have been told how long to wait.
_HURRY = """
UPDATE turnfold.conversations SET retry_at = NULL, sweep_at = now()
WHERE id = ANY (ARRAY(
    SELECT id FROM turnfold.conversations
    WHERE sweep_at > now() AND retry_at > now() AND lease IS NULL AND NOT parked AND strikes = 0
        AND error_kind IS DISTINCT FROM 'rate_limited' AND turnfold.endpoint_of(id, policy) = ANY (%s)
    ORDER BY sweep_at LIMIT 5000 FOR NO KEY UPDATE SKIP LOCKED
))
"""
_END_PROBE = "UPDATE turnfold.endpoints SET probe_until = NULL WHERE name = %s AND probe_until IS NOT NULL"
_END_SETUP_PAUSES = """
UPDATE turnfold.endpoints SET paused_until = NULL, probe_until = NULL
WHERE error_kind = 'setup' RETURNING name
"""
# The default endpoint's row is in a child table, where a conflict would not be seen.
_DECLARE = """
INSERT INTO turnfold.endpoints (name) SELECT name FROM unnest(%s::text[]) name WHERE name <> 'default'
ORDER BY name ON CONFLICT DO NOTHING
"""
_NOTE_WAIT = """
INSERT INTO turnfold.quota_waits AS w VALUES (%s, %s, now() + make_interval(secs => %s))
ON CONFLICT (endpoint, tenant) DO UPDATE SET until = greatest(w.until, excluded.until)
"""
_FORGET = """
WITH waits AS (
    DELETE FROM turnfold.quota_waits WHERE (endpoint, tenant) IN (
        SELECT endpoint, tenant FROM turnfold.quota_waits WHERE until < now() FOR UPDATE SKIP LOCKED
    )
)
DELETE FROM turnfold.call_counts WHERE (endpoint, tenant, second) IN (
    SELECT endpoint, tenant, second FROM turnfold.call_counts
    WHERE second < date_part('epoch', now()) - 61 FOR UPDATE SKIP LOCKED
)
"""
_ASKED_FOR = """
SELECT endpoint, tenant, NULL FROM turnfold.tenant_limits WHERE endpoint <> 'default'
UNION ALL SELECT additions ->> 'endpoint', turnfold.tenant_of(name) COLLATE "C", definition ->> 'name'
FROM turnfold.policies WHERE additions ->> 'endpoint' <> 'default' ORDER BY 1, 2, 3
"""


def asked_for() -> Program[list[tuple[str, str, str | None]]]:
    """Each endpoint that is named, with the tenant, and the policy unless the tenant as a whole has it."""
    return (yield Statement(_ASKED_FOR))


def name_for(conversation_id: str) -> Program[str]:
    query = "SELECT turnfold.endpoint_of(id, policy) FROM turnfold.conversations WHERE id = %s"
    rows = yield Statement(query, (conversation_id,))
    return str(rows[0][0]) if rows else DEFAULT_ENDPOINT


def declare(names: list[str]) -> Program[None]:
    yield Statement(_DECLARE, (names,))


def calls_left(
    tenant: str, name: str, per_minute: int | None, *, begun: bool
) -> Program[tuple[int | None, str | None]]:
    """None is no limit. With the number comes its cause: "endpoint", or the name of a tenant's limit."""
    query = "SELECT calls, cause FROM turnfold.calls_left(%s, %s, %s, %s)"
    [(calls, cause)] = yield Statement(query, (tenant, name, per_minute, begun))
    return calls, cause


def take_call(
    tenant: str, name: str, per_minute: int | None, *, begun: bool, probe_seconds: float, attempts: int
) -> Program[str | None]:
    """Returns None, or why there is no call: "paused", or a cause as `calls_left` gives it."""
    query = "SELECT turnfold.take_model_call(%s, %s, %s, %s, %s, %s)"
    rows = yield Statement(query, (tenant, name, per_minute, begun, probe_seconds, attempts))
    refusal: str | None = rows[0][0]
    return refusal


def note_wait(tenant: str, name: str, seconds: float) -> Program[None]:
    """For that long, other tenants get no more than their share of the endpoint's quota."""
    yield Statement(_NOTE_WAIT, (name, tenant, seconds))


def forget_old_calls() -> Program[None]:
    yield Statement(_FORGET)


def note_failure(
    name: str, kind: str, error: str, *, at_once: bool, pause: float, retry_after: float | None
) -> Program[bool]:
    """Returns whether this is news, so that one worker logs it once."""
    params = {"kind": kind, "error": error, "at_once": at_once, "pause": pause, "retry_after": retry_after}
    rows = yield Statement(_FAILURE, {"name": name, **params})
    return bool(rows and rows[0][0])


def note_success(name: str, seconds: float, *, probe: bool) -> Program[bool]:
    """Returns whether this ended an outage. If so, what was backing off is due at once."""
    rows = yield Statement(_SUCCESS, {"name": name, "seconds": seconds, "probe": probe})
    if recovered := bool(rows and rows[0][0]):
        yield from hurry([name])
    return recovered


def end_probe(name: str) -> Program[None]:
    yield Statement(_END_PROBE, (name,))


def end_setup_pauses() -> Program[list[str]]:
    """Returns the endpoints that had one. A pause that an endpoint itself asked for stands."""
    return [name for (name,) in (yield Statement(_END_SETUP_PAUSES))]


def hurry(names: list[str]) -> Program[None]:
    yield Statement(_HURRY, (names,))
