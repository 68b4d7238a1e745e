"""Writes an export: JSON Lines with one policy or one conversation a line, or one JSON object for a user."""

import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from turnfold.policy.definition import stored_policy
from turnfold.storage.exported import EXPORT_VERSION, Record, head_of, turn_of, user_head
from turnfold.storage.transfer import Chosen, Snapshot
from turnfold.tenants import DEFAULT_NAME, name_in, split_key

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
# Surrogates have no UTF-8, and the rest would end a line for some readers or steer a terminal.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

Progress = Callable[[int, int], None]


def write_export(snapshot: Snapshot, chosen: Chosen, out: IO[bytes], progress: Progress) -> None:
    if chosen.user is not None:
        # As `export_user` gives it. Policies are the operator's, and stay out.
        out.write(_opened(user_head(chosen.user), "conversations") + b"\n")
        out.writelines(_conversations(snapshot, chosen, b",\n", progress))
        out.write(b"]}\n")
        return
    for key, definition in snapshot.policies.items():
        policy = {"policy": name_in(key), "definition": stored_policy(definition).to_dict()}
        out.write(readable_json(_start(key, chosen) | policy) + b"\n")
    out.writelines(_conversations(snapshot, chosen, b"\n", progress))


def _conversations(snapshot: Snapshot, chosen: Chosen, between: bytes, progress: Progress) -> Iterator[bytes]:
    """In parts, since a conversation may not fit in memory."""
    written, has_begun, comma = 0, False, b""
    for row in snapshot.rows:
        if row[0] is not None:
            key, head = head_of(row)
            yield (b"]}" + between) * has_begun + _opened(_start(key, chosen) | head, "turns")
            has_begun, comma = True, b""
        if turn := turn_of(row):
            yield comma + readable_json(turn)
            written, comma = written + 1, b","
            progress(written, snapshot.turns)
    yield b"]}\n" * has_begun


def _start(key: str, chosen: Chosen) -> Record:
    """Only an export of all tenants names them, so that one tenant's can be imported into any."""
    tenant = split_key(key)[0]
    is_named = chosen.tenant is None and tenant != DEFAULT_NAME
    return {"turnfold": EXPORT_VERSION} | ({"tenant": tenant} if is_named else {})


def _opened(record: Record, list_name: str) -> bytes:
    return readable_json(record | {list_name: []}).removesuffix(b"]}")


def readable_json(value: Any) -> bytes:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", _encode(value)).encode()
