"""The recall index."""

from alembic import op

from turnfold.migrations.scripts import run_script

revision = "0002"
down_revision = "0001"

_FUNCTIONS = (
    "unindex_after",
    "index_write",
    "index_merge",
    "index_lookup",
    "index_pages",
    "index_turns_at",
    "index_turns_quoted",
    "index_turns_next",
    "index_turns_newest",
    "index_trim",
    "indexed_through",
)


def upgrade() -> None:
    run_script("0002_index_tables.sql")
    run_script("0002_index_write.sql")
    run_script("0002_index_read.sql")


def downgrade() -> None:
    for name in _FUNCTIONS:
        op.execute(f"DROP FUNCTION turnfold.{name}")
    op.execute("DROP TABLE turnfold.index_postings, turnfold.index_batches, turnfold.index_outlines")
