"""Logs as JSON lines. They hold ids, counts and causes, never a message's text."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from turnfold.errors import InvalidSettings
from turnfold.policy.guard import describe, frames_of
from turnfold.tenants import split_key

log = logging.getLogger("turnfold")

# At DEBUG the HTTP libraries print whole requests, and at INFO Celery repeats what our own line says.
_QUIET = ("openai", "httpx", "httpx2", "httpcore", "httpcore2", "celery", "kombu", "psycopg")


def event(name: str, level: int = logging.INFO, **fields: Any) -> None:
    if isinstance(key := fields.get("conversation"), str):
        fields["tenant"], fields["conversation"] = split_key(key)
    log.log(level, name, extra={"fields": fields})


def bug(error: BaseException, **fields: Any) -> None:
    """An exception that nothing expected, with its frames."""
    event("unexpected_error", logging.ERROR, **fields, **_about(error))


def _about(error: BaseException) -> dict[str, Any]:
    return {"exception": describe(error), "frames": frames_of(error)}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
        }
        if (fields := getattr(record, "fields", None)) is not None:
            line |= {"event": record.msg, **fields}
        else:
            # Beside an exception, libraries put its words into the message's arguments.
            template = record.msg if isinstance(record.msg, str) else ""
            message = template if record.exc_info else record.getMessage()
            line |= {"event": "log", "logger": record.name, "message": message}
        if record.exc_info and record.exc_info[1]:
            line |= _about(record.exc_info[1])
        return json.dumps(line, default=str)


def configure(level: str) -> None:
    if level.upper() not in logging.getLevelNamesMapping():
        raise InvalidSettings(f"TURNFOLD_LOG_LEVEL is {level!r}; expected DEBUG, INFO, WARNING or ERROR.")
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(logging.StreamHandler())
    for handler in root.handlers:
        handler.setFormatter(JsonLines())
    log.setLevel(level.upper())
    logging.captureWarnings(True)
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.WARNING)
