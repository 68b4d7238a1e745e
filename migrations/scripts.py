"""Runs the SQL files that revisions consist of."""

import re
from pathlib import Path

from alembic import op


def run_script(name: str) -> None:
    _run(_read(name))


def restore_functions(script: str, *names: str) -> None:
    """Puts back the definitions that an earlier script gave these functions."""
    for name in names:
        pattern = rf"^CREATE (?:OR REPLACE )?(FUNCTION turnfold\.{name}\(.*?\$\$;)$"
        [definition] = re.findall(pattern, _read(script), re.MULTILINE | re.DOTALL)
        _run(f"CREATE OR REPLACE {definition}")


def function_names(*scripts: str) -> set[str]:
    return {name for script in scripts for name in re.findall(r"FUNCTION turnfold\.(\w+)\(", _read(script))}


def _run(sql: str) -> None:
    # With no parameters, the driver leaves percent signs alone and takes several statements.
    op.get_bind().exec_driver_sql(sql, execution_options={"no_parameters": True})


def _read(name: str) -> str:
    return (Path(__file__).parent / "sql" / name).read_text(encoding="utf-8")
