"""What the table definitions share."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData(schema="turnfold")

# Ids compare by their bytes, which is fast and does not change with the server's locale.
Id = sa.Text(collation="C")
Time = sa.DateTime(timezone=True)


def required(name: str, kind: Any, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text(default) if default else None)
