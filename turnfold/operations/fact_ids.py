"""A fact's public id names its turn and its conversation, but no tenant: only the caller's is looked in."""

import base64
import hashlib
import re
from contextlib import suppress

from turnfold.errors import InvalidMessage, UnknownFact
from turnfold.messages.checks import MAX_SEQ
from turnfold.operations.core import Operations
from turnfold.tenants import name_in

_FORM = re.compile(r"f[A-Za-z0-9_-]{18,}")
_CHECK_BYTES, _SEQ_BYTES = 8, 4


def public_id(key: str, seq: int, local_id: str) -> str:
    """`seq` is 0 for an added fact."""
    check = hashlib.blake2b(f"{local_id} {seq} {key}".encode(), digest_size=_CHECK_BYTES).digest()
    packed = check + seq.to_bytes(_SEQ_BYTES) + name_in(key).encode()
    return "f" + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def place_of(operations: Operations, fact_id: object) -> tuple[str, int]:
    """The conversation's key, and the turn."""
    if not isinstance(fact_id, str):
        raise InvalidMessage(f"the fact id is of type {type(fact_id).__name__}; pass a fact's `id`.")
    if _FORM.fullmatch(fact_id):
        with suppress(ValueError, InvalidMessage):
            place = base64.urlsafe_b64decode(f"{fact_id[1:]}==")[_CHECK_BYTES:]
            if (seq := int.from_bytes(place[:_SEQ_BYTES])) < MAX_SEQ:
                return operations.key(place[_SEQ_BYTES:].decode()), seq
    raise unknown()


def unknown() -> UnknownFact:
    return UnknownFact("no fact has that id; `facts` lists them. Nothing was changed.")
