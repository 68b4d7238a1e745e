"""Who may use the HTTP API."""

import sqlalchemy as sa

from turnfold.models.base import Id, Time, metadata, required

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("hash", sa.LargeBinary, primary_key=True),  # SHA-256 of the whole key
    sa.Column("id", Id, nullable=False, unique=True),  # how the key begins
    required("tenant", Id),
    sa.Column("label", sa.Text),
    required("read_only", sa.Boolean),
    required("operator", sa.Boolean),
    required("created_at", Time, "now()"),
    sa.Column("revoked_at", Time),
)
