"""Runs the SQL files that revisions consist of."""

import re
from pathlib import Path

from alembic import op

_FOLDER = Path(__file__).parent / "sql"
_GRANTS = """
SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(relacl) WHERE oid = %s::regclass AND grantee <> relowner
"""


def scripts_of(revision: str) -> list[str]:
    return sorted(path.relative_to(_FOLDER).as_posix() for path in _FOLDER.glob(f"{revision}_*.sql"))


def run_script(name: str) -> None:
    _run(_read(name))


def restore_functions(script: str, *names: str) -> None:
    """Puts back the definitions that an earlier script gave these functions."""
    for name in names:
        pattern = rf"^CREATE (?:OR REPLACE )?(FUNCTION turnfold\.{name}\(.*?\$\$;)$"
        [definition] = re.findall(pattern, _read(script), re.MULTILINE | re.DOTALL)
        _run(f"CREATE OR REPLACE {definition}")


def undo_functions(script: str) -> None:
    """Drops the script's functions, and gives back those that an earlier script had."""
    earlier = [name for name in scripts_of("*") if name[:4] < script[:4]]
    for name in sorted(function_names(script)):
        op.execute(f"DROP FUNCTION turnfold.{name}")
        if holders := [each for each in earlier if name in function_names(each)]:
            restore_functions(holders[-1], name)


def copy_grants(table: str, *, to: str) -> None:
    """So that the roles of a running service need no new grant."""
    for privilege, role in op.get_bind().exec_driver_sql(_GRANTS, (f"turnfold.{table}",)).all():
        _run(f"GRANT {privilege} ON turnfold.{to} TO {role}")


def function_names(*scripts: str) -> set[str]:
    return {name for script in scripts for name in re.findall(r"FUNCTION turnfold\.(\w+)\(", _read(script))}


def _run(sql: str) -> None:
    # With no parameters, the driver leaves percent signs alone and takes several statements.
    op.get_bind().exec_driver_sql(sql, execution_options={"no_parameters": True})


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
