"""Runs the SQL files that revisions consist of."""

import re
from collections.abc import Mapping
from pathlib import Path

from alembic import op

_FOLDER = Path(__file__).parent / "sql"
_GRANTS = """
SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(relacl) WHERE oid = %s::regclass AND grantee <> relowner
"""
_FUNCTION_GRANTS = """
SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, is_grantable
FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
WHERE oid = %s::regproc AND grantee <> proowner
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


def undo_functions(script: str, renamed: Mapping[str, str] = {}) -> None:
    """Drops the script's functions, and gives back those that an earlier script had.

    `renamed` gives the new name of each function that made way for one with other arguments.
    """
    earlier = [name for name in scripts_of("*") if name[:4] < script[:4]]
    for name in sorted(function_names(script) - set(renamed.values())):
        op.execute(f"DROP FUNCTION turnfold.{name}")
        if name in renamed:
            op.execute(f"ALTER FUNCTION turnfold.{renamed[name]} RENAME TO {name}")
        if holders := [each for each in earlier if name in function_names(each)]:
            restore_functions(holders[-1], name)


def copy_grants(table: str, *, to: str) -> None:
    """So that the roles of a running service need no new grant."""
    for privilege, role in op.get_bind().exec_driver_sql(_GRANTS, (f"turnfold.{table}",)).all():
        _run(f"GRANT {privilege} ON turnfold.{to} TO {role}")


def copy_function_grants(function: str, *, to: str) -> None:
    """Also what was revoked: everyone may call a new function."""
    wanted, given = (
        op.get_bind().exec_driver_sql(_FUNCTION_GRANTS, (f"turnfold.{name}",)).all()
        for name in (function, to)
    )
    for role, _ in set(given) - set(wanted):
        _run(f"REVOKE EXECUTE ON FUNCTION turnfold.{to} FROM {role}")
    for role, may_grant in set(wanted) - set(given):
        _run(f"GRANT EXECUTE ON FUNCTION turnfold.{to} TO {role}{' WITH GRANT OPTION' if may_grant else ''}")


def function_names(*scripts: str) -> set[str]:
    return {name for script in scripts for name in re.findall(r"FUNCTION turnfold\.(\w+)\(", _read(script))}


def _run(sql: str) -> None:
    # With no parameters, the driver leaves percent signs alone and takes several statements.
    op.get_bind().exec_driver_sql(sql, execution_options={"no_parameters": True})


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
