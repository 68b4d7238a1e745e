"""How to connect, and what the driver's errors mean."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from psycopg import Connection, Error, ProgrammingError, connect
from psycopg.conninfo import conninfo_to_dict

from turnfold import errors
from turnfold.settings import Settings

_OURS: dict[str | None, type[errors.TurnfoldError]] = {
    "TF001": errors.InvalidMessage,
    "TF002": errors.KeyConflict,
    "TF003": errors.InvalidPolicy,
    "TF004": errors.LimitExceeded,
    "TF005": errors.ConversationChanged,
    "TF007": errors.BudgetExceeded,
}
_MISSING_OBJECT = ("3F000", "42P01", "42883", "42703")
_TIMEOUTS = {
    "57014": "a statement ran past TURNFOLD_STATEMENT_SECONDS and was cancelled. Check the database's load",
    "55P03": "a lock was held too long, probably by an open transaction that appended to this conversation",
}


def connect_options(settings: Settings) -> dict[str, Any]:
    """The URL's own parameters win over these defaults."""
    try:
        given = conninfo_to_dict(settings.conninfo)
    except ProgrammingError:
        given = None
    if given is None or _holds_stray_password(given):
        # libpq's own messages would quote the URL, password included.
        raise errors.InvalidSettings(
            "TURNFOLD_DATABASE_URL cannot be parsed. Percent-encode special characters in the password, "
            "and remove parameters that libpq does not know."
        )
    defaults = {
        "application_name": "turnfold",
        "connect_timeout": max(2, round(settings.connect_seconds)),
        "keepalives_idle": 30,
    }
    return {**defaults, **given, "client_encoding": "utf8"}


@contextmanager
def own_connection(settings: Settings) -> Iterator[Connection[Any]]:
    """For a command that needs a transaction. One that is left open is rolled back."""
    try:
        with closing(connect(**connect_options(settings), autocommit=True, prepare_threshold=None)) as opened:
            yield opened
    except Error as error:
        raise translate(error) from None


def translate(error: BaseException) -> errors.TurnfoldError:
    """Uses only the primary message: the details and the context can quote a row."""
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    primary = error.diag.message_primary if isinstance(error, Error) else None
    cause = primary or str(error).strip().partition("\n")[0]
    if state in _OURS:
        return _OURS[state](cause)
    if state in _MISSING_OBJECT:
        return errors.NotMigrated(f"the database is not migrated ({cause}). Run `turnfold migrate`.")
    if state in _TIMEOUTS:
        return errors.StorageUnavailable(f"{_TIMEOUTS[state]}. Nothing was changed.")
    if state and not state.startswith(("08", "57")):
        return errors.StorageUnavailable(f"Postgres refused a statement ({state}): {cause}.")
    return errors.StorageUnavailable(
        f"Postgres cannot be reached: {cause.rstrip('.')}. Check that it runs, and TURNFOLD_DATABASE_URL."
    )


def _holds_stray_password(given: dict[str, Any]) -> bool:
    """An unencoded @ or / in a password moves the rest of it into the host, port or database name."""
    host, port, name = (str(given.get(key, "")) for key in ("host", "port", "dbname"))
    return "@" in host[1:] + name or not set(port) <= set("0123456789,")
