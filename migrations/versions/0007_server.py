"""What `turnfold serve` stores."""

from turnfold.migrations.scripts import copy_grants, run_script, scripts_of

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for script in scripts_of(revision):
        run_script(script)
    copy_grants("turns", to="turn_digests")


def downgrade() -> None:
    for script in reversed(scripts_of(f"undo/{revision}")):
        run_script(script)
