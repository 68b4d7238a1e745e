"""Tenants, users, metadata and branches."""

from alembic import op

from turnfold.migrations.indexes import drop_indexes
from turnfold.migrations.scripts import (
    copy_function_grants,
    copy_grants,
    run_script,
    scripts_of,
    undo_functions,
)

revision = "0006"
down_revision = "0005"

_RENAMED = {name: f"{name}_before_tenants" for name in ("append", "context", "write_turns")}


def upgrade() -> None:
    # The functions come in no order, and some call later ones.
    op.execute("SET LOCAL check_function_bodies = off")
    for script in scripts_of(revision):
        run_script(script)
    for name, earlier in _RENAMED.items():
        copy_function_grants(earlier, to=name)
    copy_grants("index_postings", to="user_memory")
    copy_grants("pool", to="tenant_limits")
    for table in ("usage", "endpoints", "call_counts", "quota_waits"):
        copy_grants("workers", to=table)


def downgrade() -> None:
    op.execute("SET LOCAL check_function_bodies = off")
    drop_indexes(revision)
    undo_functions("0006_functions.sql", _RENAMED)
    for script in reversed(scripts_of(f"undo/{revision}")):
        run_script(script)
