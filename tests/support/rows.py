"""Rows for any table of a conversation, whatever its columns."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import Uuid


def planted(table, key):
    """SQL that inserts a row, with some value in each column that needs one."""
    blanks = {int: "1", float: "1", bool: "true", datetime: "now", list: "{}"}
    values = {
        column.name: blanks.get(column.type.python_type, "{}") for column in table.c if not column.nullable
    }
    values |= {name: UUID(int=1) for name in values if isinstance(table.c[name].type, Uuid)}
    values["conversation_id"] = key
    listed = ", ".join(f"'{value}'" for value in values.values())
    return f"INSERT INTO {table.fullname} ({', '.join(values)}) VALUES ({listed}) ON CONFLICT DO NOTHING"
