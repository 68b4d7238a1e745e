"""Writes an export: JSON Lines with one policy or one conversation a line."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import groupby
from typing import IO, Any

from turnfold.messages.turn import zone_at
from turnfold.policy.definition import stored_policy
from turnfold.storage.transfer import Snapshot
from turnfold.transfer.records import EXPORT_VERSION

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
# Surrogates have no UTF-8, and the rest would end a line for some readers or steer a terminal.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def write_export(snapshot: Snapshot, out: IO[bytes], progress: Callable[[int, int], None]) -> None:
    for name, definition in snapshot.policies.items():
        policy = {
            "turnfold": EXPORT_VERSION,
            "policy": name,
            "definition": stored_policy(definition).to_dict(),
        }
        out.write(readable_json(policy) + b"\n")
    written = 0
    for (id, name), rows in groupby(snapshot.rows, lambda row: (row.id, row.policy)):
        # The line is written in parts, since a conversation may not fit in memory.
        out.write(readable_json({"turnfold": EXPORT_VERSION, "id": id, "policy": name})[:-1] + b',"turns":[')
        separator = b""
        for row in rows:
            if row.message is not None:
                marks = {"pinned": row.pinned, "redacted": row.redacted, "key": row.key}
                turn = {"at": _time(row.at, row.utc_offset), "message": json.loads(row.message)}
                out.write(
                    separator + readable_json(turn | {mark: value for mark, value in marks.items() if value})
                )
                separator = b","
                written += 1
                progress(written, snapshot.turns)
        out.write(b"]}\n")


def _time(utc: datetime, offset: int | None) -> str:
    if offset is None:
        return f"{utc.isoformat()}Z"
    return utc.replace(tzinfo=UTC).astimezone(zone_at(offset)).isoformat()


def readable_json(value: Any) -> bytes:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", _encode(value)).encode()
