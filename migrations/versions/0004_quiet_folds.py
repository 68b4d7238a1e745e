"""Folds of conversations that have gone quiet."""

from alembic import op

from turnfold.migrations.scripts import restore_functions, run_script

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    run_script("0004_columns.sql")
    run_script("0004_functions.sql")


def downgrade() -> None:
    restore_functions("0003_functions.sql", "write_turns")
    restore_functions("0001_folds.sql", "finish_fold")
    op.execute("DROP FUNCTION turnfold.mark_quiet, turnfold.quiet_time")
    op.execute("ALTER TABLE turnfold.conversations DROP quiet_at")
