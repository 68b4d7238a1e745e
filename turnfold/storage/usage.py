"""Model calls and tokens, by tenant, day, endpoint and model."""

from datetime import date
from typing import NamedTuple

from turnfold.storage.statement import Program, Statement

_PARTS = 8
_ADD = f"""
INSERT INTO turnfold.usage AS u (tenant, day, endpoint, model, part, calls, prompt_tokens, completion_tokens)
VALUES (%s, coalesce(%s, timezone('UTC', now())::date), %s, %s, mod(pg_backend_pid(), {_PARTS}), %s, %s, %s)
ON CONFLICT ON CONSTRAINT usage_pkey DO UPDATE SET calls = u.calls + excluded.calls,
    prompt_tokens = u.prompt_tokens + excluded.prompt_tokens,
    completion_tokens = u.completion_tokens + excluded.completion_tokens
RETURNING day
"""
_READ = """
SELECT tenant, day, endpoint, model,
    sum(calls)::bigint, sum(prompt_tokens)::bigint, sum(completion_tokens)::bigint
FROM turnfold.usage WHERE day >= %(since)s AND (%(tenant)s::text IS NULL OR tenant = %(tenant)s)
GROUP BY 1, 2, 3, 4 ORDER BY day, tenant, model, endpoint
"""


class Entry(NamedTuple):
    tenant: str
    day: date | None  # None is today, by the database's clock
    endpoint: str
    model: str
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


def add(entry: Entry) -> Program[date]:
    """Returns the day that it went to."""
    day: date = (yield Statement(_ADD, entry))[0][0]
    return day


def read(tenant: str | None, since: date | None) -> Program[list[Entry]]:
    """By day, tenant and model. A tenant of None is all of them."""
    rows = yield Statement(_READ, {"tenant": tenant, "since": since or date.min}, patient=tenant is None)
    return [Entry(*row) for row in rows]
