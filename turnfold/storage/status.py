"""What the pool is doing. Only the totals and counts by policy read the conversations that are not due."""

from collections import Counter
from functools import lru_cache

import sqlalchemy as sa
from sqlalchemy import func, select

from turnfold import models
from turnfold.storage.batches import of_tenant
from turnfold.storage.queries import (
    AnySelect,
    Expression,
    as_record,
    as_records,
    one,
    rows,
    scalar,
    scalars,
    total,
)
from turnfold.storage.queries import Record as Record
from turnfold.storage.statement import Program
from turnfold.tenants import Tenant, split_key

LISTED = 10

c, s, w, p = models.conversations.c, models.summaries.c, models.workers.c, models.pool.c


def _seconds_since(moment: Expression) -> Expression:
    return func.date_part("epoch", func.now() - moment)


def _seconds_until(moment: Expression) -> Expression:
    return func.greatest(func.date_part("epoch", moment - func.now()), 0)


SCHEDULED = c.sweep_at.is_not(None)  # the condition of the partial index
LEASED = c.lease_until > func.now()
ALIVE = w.alive_until > func.now()
CURRENT_SUMMARY = (s.conversation_id == c.id) & (s.number == c.summary)
_UNFOLDED = c.last_seq - c.settled_seq

_LEASES = select(c.worker, func.count().label("held")).where(SCHEDULED, LEASED).group_by(c.worker).subquery()
_WORKERS = (
    select(*w["name", "model", "concurrency", "calls_per_minute", "analyzer", "learned"])
    .add_columns(
        _seconds_since(w.started_at).label("uptime_seconds"),
        func.coalesce(_LEASES.c.held, 0).label("running"),
    )
    .outerjoin(_LEASES, _LEASES.c.worker == w.name)
    .where(ALIVE)
    .order_by(w.started_at, w.name)
)
BACKLOG = select(
    func.count().filter(~c.parked).label("due"),
    func.count().filter(LEASED).label("running"),
    func.count().filter(c.retry_at > func.now(), ~c.parked).label("backing_off"),
    func.count(c.draft_generation).label("rebuilding"),
    func.count().filter(c.parked).label("parked"),
    total(_UNFOLDED, ~c.parked).label("unfolded_turns"),
    func.coalesce(_seconds_since(func.min(c.due_at).filter(~c.parked)), 0).label("oldest_wait_seconds"),
).where(SCHEDULED)
_PROVIDER = select(
    (p.pauses > 0).label("failing"),
    *p["error_kind", "error"],
    _seconds_until(p.paused_until).label("paused_seconds"),
    func.turnfold.calls_this_minute().label("quota_used"),
)
_e = models.endpoints.c
_DECLARED = w.endpoints.op("->", return_type=sa.JSON)(_e.name)
# Those besides the default one, as far as a live worker declares them.
ENDPOINTS = (
    select(
        _e.name,
        func.min(_DECLARED["model"].as_string()).label("model"),
        func.min(_DECLARED["calls_per_minute"].as_integer()).label("calls_per_minute"),
        func.count().label("workers"),
        (_e.pauses > 0).label("failing"),
        *_e["error_kind", "error"],
        _seconds_until(_e.paused_until).label("paused_seconds"),
        func.turnfold.calls_in_minute(_e.name, "").label("quota_used"),
    )
    .join_from(models.endpoints, models.workers, ALIVE & _DECLARED.is_not(None))
    .group_by(*_e)
    .order_by(_e.name)
)
_RUNNING = select(
    c.id.label("conversation"),
    c.worker,
    _UNFOLDED.label("unfolded_turns"),
    _seconds_since(c.due_at).label("due_seconds"),
).where(SCHEDULED, LEASED)
_ERRORS = select(
    c.id.label("conversation"),
    c.error_kind.label("kind"),
    *c["error", "attempts", "parked"],
    _seconds_since(c.failed_at).label("failed_seconds_ago"),
    _seconds_until(c.retry_at).label("retry_seconds"),
).where(SCHEDULED, c.error.is_not(None))
_TOTALS = select(
    func.count().label("conversations"),
    func.count(s.text).label("summarized"),
    total(c.last_seq).label("turns"),
    *(total(c[name]).label(name) for name in ("calls", "prompt_tokens", "completion_tokens")),
    total(c.running_tokens).label("history_tokens"),
    total(func.turnfold.running_tokens(c.id, s.start_after) - s.tokens, s.number > 0).label(
        "folded_away_tokens"
    ),
).outerjoin_from(models.conversations, models.summaries, CURRENT_SUMMARY)
_SERVER = select(
    func.split_part(func.current_setting("server_version"), " ", 1).label("version"),
    func.current_database().label("name"),
    func.current_setting("transaction_read_only").cast(sa.Boolean).label("read_only"),
)


@lru_cache(maxsize=16)
def _activity(tenant: Tenant | None) -> AnySelect:
    own = of_tenant(c.id, tenant)
    errors = _ERRORS.where(own).order_by(c.parked.desc(), c.failed_at.desc().nulls_last())
    return select(
        as_record(BACKLOG.where(own)).label("backlog"),
        as_record(_PROVIDER).label("provider"),
        as_records(ENDPOINTS).label("endpoints"),
        as_records(_WORKERS).label("workers"),
        as_records(_RUNNING.where(own).order_by(c.due_at).limit(LISTED)).label("running"),
        as_records(errors.limit(LISTED)).label("errors"),
    )


def activity(tenant: Tenant | None = None) -> Program[Record]:
    """The workers and the provider are the whole pool's, whatever the tenant."""
    found = dict((yield from one(_activity(tenant)))._asdict())
    for each in found["running"] + found["errors"]:
        each["tenant"], each["conversation"] = split_key(each["conversation"])
    return found


def workers() -> Program[list[Record]]:
    """Those that are alive, oldest first."""
    return scalar(select(as_records(_WORKERS)))


def named_endpoints() -> Program[dict[str, Record]]:
    return {each["name"]: each for each in (yield from scalar(select(as_records(ENDPOINTS))))}


def totals(tenant: Tenant | None = None) -> Program[Record]:
    found: Record = yield from scalar(select(as_record(_TOTALS.where(of_tenant(c.id, tenant)))), patient=True)
    return found | {"saved_tokens": found["folded_away_tokens"]}  # its name in the first release


def conversations_by_policy(tenant: Tenant | None = None) -> Program[Counter[str]]:
    """By the key of the policy that they follow."""
    query = (
        select(func.turnfold.policy_key(func.min(c.id), c.policy).label("policy"), func.count().label("size"))
        .where(of_tenant(c.id, tenant))
        .group_by(func.turnfold.tenant_of(c.id), c.policy)
    )
    following: Counter[str] = Counter()
    for row in (yield from rows(query, patient=True)):
        following[row.policy] += row.size
    return following


def server() -> Program[Record]:
    return scalar(select(as_record(_SERVER)))


def revision() -> Program[str | None]:
    versions = sa.table("alembic_version", sa.column("version_num"), schema="turnfold")
    if not (yield from scalar(select(func.to_regclass(versions.fullname)))):
        return None
    return next(iter((yield from scalars(select(versions)))), None)
