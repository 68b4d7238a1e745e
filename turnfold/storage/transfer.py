"""What import and export read, and what an import stores besides turns."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Text, and_, any_, bindparam, case, cast, exists, func, select, true

from turnfold.formats import Message
from turnfold.models import conversations, policies, turns
from turnfold.settings import Settings
from turnfold.storage import exported
from turnfold.storage.batches import of_tenant
from turnfold.storage.connecting import own_connection
from turnfold.storage.queries import (
    ID,
    IDS,
    Expression,
    one,
    rows,
    run_on,
    scalar,
    scalars,
    to_statement,
    total,
)
from turnfold.storage.requeue import missing
from turnfold.storage.statement import Program, Statement
from turnfold.tenants import DEFAULT, Tenant, name_in

c, t, p = conversations.c, turns.c, policies.c

_STATES = select(*c["id", "last_seq", "settled_seq", "policy", "user_id", "corrections"]).where(
    c.id == any_(IDS)
)
_STORED = (
    select(case((~t.redacted, cast(t.message, Text))))
    .where(t.conversation_id == ID, t.seq > bindparam("after"), t.seq <= bindparam("through"))
    .order_by(t.seq)
)
_SIZE = select(func.count().label("conversations"), total(c.last_seq).label("turns"))
_POLICIES = select(p.name, func.turnfold.policy_text(policies.table_valued()).label("definition")).order_by(
    func.turnfold.tenant_of(p.name) != DEFAULT.name, p.name
)
_OWN_POLICIES = select(p.name).where(func.turnfold.tenant_of(p.name) == bindparam("tenant", type_=Text))
_RESTORE = """
SELECT turnfold.restore_details(
    turnfold.lock_briefly(%s, false), %s, %s, %s::json, %s::uuid,
    %s::timestamptz, %s::timestamptz, %s::integer
)
"""


class State(NamedTuple):
    last_seq: int = 0
    settled_seq: int = 0
    policy: str | None = None  # None if there is no such conversation
    user: str | None = None
    corrections: Any = None


class Details(NamedTuple):
    user: str | None
    title: str | None
    metadata: str | None  # as JSON
    family: str | None
    created_at: datetime | None
    updated_at: datetime | None


class Chosen(NamedTuple):
    """What to export. The rest are names within the tenant, so they need one."""

    tenant: Tenant | None = None  # None is all of them
    ids: Sequence[str] = ()
    prefix: str = ""
    user: str | None = None


class Snapshot(NamedTuple):
    conversations: int
    turns: int
    missing: list[str]  # ids
    policies: dict[str, str]  # by key, the shared ones first; each definition as JSON
    rows: Iterator[Any]  # as `exported.rows_sql` describes them


def states(keys: Sequence[str]) -> Program[dict[str, State]]:
    return {row.id: State(*row[1:]) for row in (yield from rows(_STATES, ids=list(keys)))}


def stored_messages(key: str, after: int, through: int) -> Program[list[Message | None]]:
    """A redacted turn comes back as None."""
    texts = yield from scalars(_STORED, conversation=key, after=after, through=through)
    return [None if text is None else json.loads(text) for text in texts]


def restore(key: str, details: Details, size: int) -> Program[None]:
    # In UTC, since Postgres refuses some offsets that Python allows.
    times = [at and at.astimezone(UTC) for at in (details.created_at, details.updated_at)]
    yield Statement(
        _RESTORE, (key, details.user, details.title, details.metadata, details.family, *times, size)
    )


def size_of(chosen: Chosen) -> Program[tuple[int, int]]:
    """In conversations and turns."""
    return one(_SIZE.where(_condition(chosen)), patient=True)


def is_empty(tenant: Tenant | None = None) -> Program[bool]:
    return scalar(select(~exists(select(c.id).where(_condition(Chosen(tenant))))))


def own_policies(tenant: Tenant) -> Program[set[str]]:
    return set(map(name_in, (yield from scalars(_OWN_POLICIES, tenant=tenant.name))))


@contextmanager
def snapshot(settings: Settings, chosen: Chosen) -> Iterator[Snapshot]:
    """The data of one moment, streamed. Unlike a program it needs a transaction, so it connects itself."""
    tenant, condition = chosen.tenant, _condition(chosen)
    wanted: Expression = p.name.in_(select(func.turnfold.policy_key(c.id, c.policy)).where(condition))
    if tenant is None:
        wanted = true()
    elif chosen == Chosen(tenant):
        wanted |= func.turnfold.tenant_of(p.name) == tenant.name
    with own_connection(settings) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0")
        size = run_on(connection, size_of(chosen))
        absent = run_on(connection, missing([(tenant or DEFAULT).key(id) for id in chosen.ids]))
        definitions = dict(run_on(connection, rows(_POLICIES.where(wanted))))
        source = to_statement(select(conversations).where(condition))
        sql = exported.rows_sql(source.sql, derived=chosen.user is not None)
        stream: Any = connection.cursor().stream(sql, source.params, binary=True)  # a generator
        with closing(stream):
            yield Snapshot(*size, sorted(map(name_in, absent)), definitions, stream)


def _condition(chosen: Chosen) -> Expression:
    if (tenant := chosen.tenant) is None:
        return true()
    return and_(
        of_tenant(c.id, tenant),
        func.starts_with(c.id, tenant.key(chosen.prefix)),
        c.id.in_([tenant.key(id) for id in chosen.ids]) if chosen.ids else true(),
        true() if chosen.user is None else c.user_id == tenant.key(chosen.user),
    )
