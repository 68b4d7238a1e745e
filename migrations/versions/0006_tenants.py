"""Tenants, users, metadata and branches."""

from alembic import op

from turnfold.migrations.indexes import drop_indexes
from turnfold.migrations.scripts import copy_grants, run_script, scripts_of, undo_functions

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    # The functions come in no order, and some call later ones.
    op.execute("SET LOCAL check_function_bodies = off")
    for script in scripts_of(revision):
        run_script(script)
    copy_grants("facts", to="user_memory")
    copy_grants("pool", to="tenant_limits")
    copy_grants("workers", to="usage")


def downgrade() -> None:
    op.execute("SET LOCAL check_function_bodies = off")
    drop_indexes(revision)
    undo_functions("0006_functions.sql")
    for script in reversed(scripts_of(f"undo/{revision}")):
        run_script(script)
