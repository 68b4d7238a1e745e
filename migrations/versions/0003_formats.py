"""Further formats, the context behind a reply with thinking, and versions for summaries and the index."""

from alembic import op

from turnfold.migrations.scripts import function_names, run_script

revision = "0003"
down_revision = "0002"

_COLUMNS = {
    "conversations": (
        "changed_through",
        "redactions",
        "large_through",
        "analyzer",
        "reindex_from",
        "stalls",
        "alone",
        "piece_window",
    ),
    "policies": ("additions",),
    "summaries": ("format", "reader", "state_items", "notes"),
    "turns": ("request", "utc_offset"),
    "workers": ("analyzer", "learned"),
}
_EARLIER = ("request_path", "public_append", "public_context", "folds", "edits")


def upgrade() -> None:
    run_script("0003_columns.sql")
    # The functions come in no order, and some call later ones.
    op.execute("SET LOCAL check_function_bodies = off")
    run_script("0003_functions.sql")


def downgrade() -> None:
    earlier = [*(f"0001_{part}.sql" for part in _EARLIER), "0002_index_write.sql", "0002_index_read.sql"]
    for name in function_names("0003_functions.sql", *earlier):
        op.execute(f"DROP FUNCTION IF EXISTS turnfold.{name}")
    for table, columns in _COLUMNS.items():
        op.execute(f"ALTER TABLE turnfold.{table} DROP {', DROP '.join(columns)}")
    for script in earlier:
        run_script(script)
