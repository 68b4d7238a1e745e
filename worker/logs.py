"""Logs as JSON lines. They hold ids, counts and causes, never a message's text."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from turnfold.errors import InvalidSettings
from turnfold.policy.guard import describe

log = logging.getLogger("turnfold")

# At DEBUG the HTTP libraries print whole requests, and at INFO Celery repeats what our own line says.
_QUIET = ("openai", "httpx", "httpx2", "httpcore", "httpcore2", "celery", "kombu", "psycopg")


def event(name: str, level: int = logging.INFO, **fields: Any) -> None:
    log.log(level, name, extra={"fields": fields})


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
        }
        if (fields := getattr(record, "fields", None)) is not None:
            line |= {"event": record.msg, **fields}
        else:
            line |= {"event": "log", "logger": record.name, "message": record.getMessage()}
        if record.exc_info and record.exc_info[1]:
            line["exception"] = describe(record.exc_info[1])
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
