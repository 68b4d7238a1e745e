"""What the workers share."""

from typing import Any

import sqlalchemy as sa

from turnfold.models.base import Id, Time, metadata, required


def _health() -> list[sa.Column[Any]]:
    return [
        required("failures", sa.Integer, "0"),
        required("pauses", sa.Integer, "0"),
        sa.Column("paused_until", Time),
        sa.Column("probe_until", Time),
        sa.Column("succeeded_at", Time),
        sa.Column("error_kind", sa.Text),
        sa.Column("error", sa.Text),
    ]


endpoints = sa.Table("endpoints", metadata, sa.Column("name", Id, primary_key=True), *_health())

# One row, the default endpoint's, where earlier releases look for it. A query of `endpoints` includes it.
pool = sa.Table(
    "pool",
    metadata,
    sa.Column("id", sa.Boolean, sa.CheckConstraint("id"), primary_key=True, server_default=sa.text("true")),
    *_health(),
    required("name", Id, "'default'"),
)

# The last minute's calls, where there is a quota. An empty endpoint or tenant stands for all of them.
call_counts = sa.Table(
    "call_counts",
    metadata,
    sa.Column("endpoint", Id, primary_key=True),
    sa.Column("tenant", Id, primary_key=True),
    sa.Column("second", sa.BigInteger, primary_key=True),
    required("calls", sa.Integer),
)

# The default endpoint's totals, which are to `call_counts` as `pool` is to `endpoints`.
recent_calls = sa.Table(
    "recent_calls",
    metadata,
    sa.Column("second", sa.BigInteger, primary_key=True, autoincrement=False),
    required("calls", sa.Integer),
    required("endpoint", Id, "'default'"),
    required("tenant", Id, "''"),
)

# Tenants that found an endpoint's quota spent, and will be back.
quota_waits = sa.Table(
    "quota_waits",
    metadata,
    sa.Column("endpoint", Id, primary_key=True),
    sa.Column("tenant", Id, primary_key=True),
    required("until", Time),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    required("model", sa.Text),
    required("concurrency", sa.Integer),
    sa.Column("calls_per_minute", sa.Integer),
    required("started_at", Time),
    required("alive_until", Time),
    sa.Column("analyzer", sa.Text),
    sa.Column("learned", sa.JSON),  # about its endpoints, as a list of lines
    sa.Column("endpoints", sa.JSON),  # those besides the default one: by name, the model and the quota
)
