"""What the table definitions share."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData(schema="turnfold")

# Ids compare by their bytes, which is fast and does not change with the server's locale.
Id = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def required(name: str, kind: Any, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text(default) if default else None)


def concurrent_index(
    name: str, *columns: Any, since: str, where: str | None = None, **options: Any
) -> sa.Index:
    """For a table that may be large. No script creates it: `migrate` does, from revision `since` on."""
    condition = None if where is None else sa.text(where)
    return sa.Index(name, *columns, postgresql_where=condition, info={"since": since}, **options)
