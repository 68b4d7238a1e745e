"""What the workers share."""

import sqlalchemy as sa

from turnfold.models.base import Time, metadata, required

# One row: the provider's health.
pool = sa.Table(
    "pool",
    metadata,
    sa.Column("id", sa.Boolean, sa.CheckConstraint("id"), primary_key=True, server_default=sa.text("true")),
    required("failures", sa.Integer, "0"),
    required("pauses", sa.Integer, "0"),
    sa.Column("paused_until", Time),
    sa.Column("probe_until", Time),
    sa.Column("succeeded_at", Time),
    sa.Column("error_kind", sa.Text),
    sa.Column("error", sa.Text),
)

recent_calls = sa.Table(
    "recent_calls",
    metadata,
    sa.Column("second", sa.BigInteger, primary_key=True, autoincrement=False),
    required("calls", sa.Integer),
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
    sa.Column("learned", sa.JSON),  # about its endpoint, as a list of lines
)
