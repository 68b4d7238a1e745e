"""Runs the SQL files that revisions consist of."""

from pathlib import Path

from alembic import op


def run_script(name: str) -> None:
    script = (Path(__file__).parent / "sql" / name).read_text(encoding="utf-8")
    # With no parameters, the driver leaves percent signs alone and takes several statements.
    op.get_bind().exec_driver_sql(script, execution_options={"no_parameters": True})
