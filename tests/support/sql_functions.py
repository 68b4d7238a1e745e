"""The functions in turnfold/storage/sql. Run it with a new migration's number to write its functions."""

import re
import sys

from tests.support import ROOT

_FUNCTION = re.compile(r"^CREATE (?:OR REPLACE )?FUNCTION turnfold\.(\w+).*?\$\$;$", re.MULTILINE | re.DOTALL)


def functions(paths):
    """By name. Of two definitions, the later one counts."""
    found = (match for path in sorted(paths) for match in _FUNCTION.finditer(path.read_text("utf-8")))
    return {match[1]: match[0].replace("CREATE OR REPLACE", "CREATE", 1) for match in found}


def declared():
    return functions((ROOT / "turnfold/storage/sql").glob("*.sql"))


if __name__ == "__main__":
    [revision], folder = sys.argv[1:], ROOT / "migrations/sql"
    migrated = functions(path for path in folder.glob("*.sql") if path.name < revision)
    changed = [text for name, text in declared().items() if migrated.get(name) != text]
    script = "\n\n".join(text.replace("CREATE", "CREATE OR REPLACE", 1) for text in changed)
    (folder / f"{revision}_functions.sql").write_text(f"{script}\n", "utf-8")
