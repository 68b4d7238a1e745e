"""Reads the database URL, also one that was written for another driver."""

import re
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote

from psycopg import ProgrammingError, pq
from psycopg.conninfo import conninfo_to_dict

from turnfold.errors import InvalidSettings
from turnfold.text.spelling import suggest

_WITH_QUERY = re.compile(r"(postgresql://(?:[^@/]*@)?+[^?]*)\?(.*)", re.DOTALL)
_RENAMED = {"ssl": "sslmode", "applicationname": "application_name", "connecttimeout": "connect_timeout"}
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
# Another driver's pool, statement cache or default schema. We detect a pooler, and name our schema.
_IGNORED = re.compile(
    r"pgbouncer|supa|pool(_\w+|ing)?|connection_limit|(current)?schema|search_path|uselibpqcompat"
    r"|(prepared_)?statement_cache_\w+|prepare_?threshold|prepared_statements|default_query_exec_mode"
)


def libpq_parameters(conninfo: str) -> dict[str, Any]:
    if url := _WITH_QUERY.fullmatch(conninfo):
        conninfo = f"{url[1]}?{_for_libpq(url[2])}"
    try:
        given = conninfo_to_dict(conninfo)
    except (ProgrammingError, UnicodeError):
        given = None
    if given is None or _holds_stray_password(given):
        # libpq's own messages would quote the URL, password included.
        raise InvalidSettings(
            "TURNFOLD_DATABASE_URL cannot be parsed. Percent-encode special characters in the password, "
            "and remove parameters that libpq does not know."
        )
    return given


def _for_libpq(query: str) -> str:
    known = [option.keyword.decode() for option in pq.Conninfo.get_defaults()]
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    names = [unquote(name) for name, _, _ in pairs]
    may_be_password = "@" in query or any("password" in name for name in names)
    lowered, kept = set(map(str.lower, names)), []
    for given, (_, equals, value) in zip(names, pairs, strict=True):
        name = _RENAMED.get(given.lower(), given.lower())
        # libpq's own spelling wins, so that `ssl=true` cannot weaken `sslmode=verify-full`.
        if _IGNORED.fullmatch(name) or (name != given.lower() and name in lowered):
            continue
        if name == "sslmode":
            value = _SSL_MODES.get(value.lower(), value)
        elif name not in known and name != "requiressl" and name.isidentifier() and not may_be_password:
            hint = suggest(name, known) if get_close_matches(name, known) else ""
            raise InvalidSettings(
                f"TURNFOLD_DATABASE_URL has the parameter {given!r}, which libpq does not know{hint}. "
                "Remove it, or use libpq's name for it."
            )
        kept.append(name + equals + value)
    return "&".join(kept)


def _holds_stray_password(given: dict[str, Any]) -> bool:
    """An unencoded @ or / in a password moves the rest of it into the host, port or database name."""
    host, port, name = (str(given.get(key, "")) for key in ("host", "port", "dbname"))
    return "@" in host[1:] + name or not set(port) <= set("0123456789,")
