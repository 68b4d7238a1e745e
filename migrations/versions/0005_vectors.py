"""Vectors in the recall index."""

from alembic import op

from turnfold.migrations.scripts import restore_functions, run_script

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_script("0005_columns.sql")
    run_script("0005_functions.sql")


def downgrade() -> None:
    restore_functions("0003_functions.sql", "reindex", "index_replace", "unindex_after")
    for name in ("next_to_encode", "write_vectors", "read_vectors"):
        op.execute(f"DROP FUNCTION turnfold.{name}")
    op.execute(
        "ALTER TABLE turnfold.index_outlines DROP encoder, DROP vector_bits, DROP vectors, "
        "RESET (toast_tuple_target)"
    )
