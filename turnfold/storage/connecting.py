"""How to connect, and what the driver's errors mean."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from psycopg import Connection, Error, OperationalError, connect

from turnfold import errors
from turnfold.settings import Settings
from turnfold.storage.urls import libpq_parameters

READ_ONLY, LOCKED, CANCELLED = "25006", "55P03", "57014"

_OURS: dict[str | None, type[errors.TurnfoldError]] = {
    "TF001": errors.InvalidMessage,
    "TF002": errors.KeyConflict,
    "TF003": errors.InvalidPolicy,
    "TF004": errors.LimitExceeded,
    "TF005": errors.ConversationChanged,
    "TF007": errors.BudgetExceeded,
    "TF008": errors.UserConflict,
    "TF009": errors.UnknownConversation,
    "TF010": errors.ConversationExists,
    "TF011": errors.UnknownTurn,
}
_MISSING_OBJECT = ("3F000", "42P01", "42883", "42703")
_REFUSALS: dict[str | None, str] = {
    CANCELLED: "Postgres cancelled a statement ({}). Check the database's load, and the statement_timeout "
    "of the server, database or role",
    LOCKED: "a lock was held too long, probably by an open transaction that appended to this conversation",
    READ_ONLY: "Postgres is read-only ({}). Wait for the failover to end, or point TURNFOLD_DATABASE_URL at "
    "the primary",
    "42501": "the database role lacks a right ({}). Give it the grants in docs/deployment.md",
}
# libpq gives a failed connection no code.
_FAILED_CONNECTIONS = {
    r"certificate|\bSSL(?! SYSCALL| connection has been closed)(?! encryption| off| on)\b": "TLS to Postgres "
    "failed: {}. Check sslmode, sslrootcert and the host's name in TURNFOLD_DATABASE_URL.",
    "session is read-only|hot standby mode": "no Postgres takes writes: {}. Wait for the failover to end, or "
    "add the primary to TURNFOLD_DATABASE_URL.",
    "too many (clients|connections)|connection slots": "Postgres has no free connection: {}. Lower "
    "TURNFOLD_POOL_SIZE, raise the server's limit, or use a pooler.",
    'authentication failed|no password supplied|pg_hba|" does not exist|permission denied for': "Postgres "
    "refused the connection: {}. Check the user, password and database in TURNFOLD_DATABASE_URL.",
    "": "Postgres cannot be reached: {}. Check that it runs, and TURNFOLD_DATABASE_URL.",
}


def connect_options(settings: Settings) -> dict[str, Any]:
    """The URL's own parameters win over these defaults."""
    given = libpq_parameters(settings.conninfo)
    defaults = {
        "application_name": "turnfold",
        "connect_timeout": max(2, round(settings.connect_seconds)),
        "keepalives_idle": 30,
    }
    if "," in f"{given.get('host')}{given.get('hostaddr')}":
        # libpq would settle for the first server that answers, even a standby.
        defaults["target_session_attrs"] = "read-write"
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
    if state == "54000" and cause.startswith("index row"):
        return errors.LimitExceeded(
            "the tenant, the conversation id and its user or key are together too long for an index of "
            "Postgres, which takes about 2,600 bytes; use shorter ones. Nothing was stored."
        )
    if state in _MISSING_OBJECT:
        return errors.NotMigrated(f"the database is not migrated ({cause}). Run `turnfold migrate`.")
    if state in _REFUSALS:
        return errors.StorageUnavailable(f"{_REFUSALS[state].format(cause)}. Nothing was changed.")
    if state and not state.startswith(("08", "57")):
        return errors.StorageUnavailable(f"Postgres refused a statement ({state}): {cause}.")
    if state is None and isinstance(error, OperationalError):
        cause = _of_every_host(str(error)) or cause
    advice = next(advice for words, advice in _FAILED_CONNECTIONS.items() if re.search(words, cause))
    return errors.StorageUnavailable(advice.format(cause.rstrip(".")))


def _of_every_host(failure: str) -> str:
    """The first line tells only of the last host that was tried."""
    return "; ".join(dict.fromkeys(re.findall(r"connection to server (?:at|on) .*", failure)))
