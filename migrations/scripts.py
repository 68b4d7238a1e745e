"""Runs the SQL files that revisions consist of."""

import re
from pathlib import Path

from alembic import op


def run_script(name: str) -> None:
    # With no parameters, the driver leaves percent signs alone and takes several statements.
    op.get_bind().exec_driver_sql(_read(name), execution_options={"no_parameters": True})


def function_names(*scripts: str) -> set[str]:
    return {name for script in scripts for name in re.findall(r"FUNCTION turnfold\.(\w+)\(", _read(script))}


def _read(name: str) -> str:
    return (Path(__file__).parent / "sql" / name).read_text(encoding="utf-8")
