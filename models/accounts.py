"""What a tenant may use, and what it has used."""

import sqlalchemy as sa

from turnfold.models.base import Id, metadata, required

# Only tenants that the operator has given a limit or an endpoint have a row.
tenant_limits = sa.Table(
    "tenant_limits",
    metadata,
    sa.Column("tenant", Id, primary_key=True),
    sa.Column("slots", sa.Integer),
    sa.Column("calls_per_minute", sa.Integer),
    sa.Column("tokens_per_day", sa.BigInteger),
    sa.Column("endpoint", sa.Text),
)

usage = sa.Table(
    "usage",
    metadata,
    sa.Column("tenant", Id, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),  # in UTC
    sa.Column("endpoint", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column(
        "part", sa.SmallInteger, primary_key=True
    ),  # a sum has several rows, so that folds do not queue
    required("calls", sa.BigInteger),
    required("prompt_tokens", sa.BigInteger),
    required("completion_tokens", sa.BigInteger),
)
