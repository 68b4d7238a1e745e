"""A cursor is a place in one tenant's list: the time of a conversation's last append, and its id."""

import struct
from base64 import b64decode, urlsafe_b64encode
from datetime import UTC, datetime, timedelta
from zlib import crc32

from turnfold.errors import InvalidMessage

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# The checksums only catch mistakes. A forged cursor is still a place in the caller's own list.
_HEAD = struct.Struct(">Iq")  # the tenant's checksum, and microseconds
_WAY_OUT = "pass the `cursor` of the last conversation on a page, or nothing for the first page."


def write_cursor(tenant: str, at: datetime, id: str) -> str:
    place = _HEAD.pack(crc32(tenant.encode()), (at - _EPOCH) // _MICROSECOND) + id.encode()
    return urlsafe_b64encode(place + crc32(place).to_bytes(4)).rstrip(b"=").decode()


def read_cursor(tenant: str, cursor: object) -> tuple[datetime, str]:
    if not isinstance(cursor, str):
        raise InvalidMessage(f"the cursor is of type {type(cursor).__name__}; {_WAY_OUT}")
    try:
        data = b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True)
        place, checksum = data[:-4], int.from_bytes(data[-4:])
        owner, microseconds = _HEAD.unpack_from(place)
        at, id = _EPOCH + microseconds * _MICROSECOND, place[_HEAD.size :].decode()
        is_whole = checksum == crc32(place) and "\0" not in id
    except (ValueError, OverflowError, struct.error):
        is_whole = False
    if not is_whole:
        raise InvalidMessage(f"the cursor is damaged, or is not a cursor; {_WAY_OUT}")
    if owner != crc32(tenant.encode()):
        raise InvalidMessage(f"the cursor is from another tenant's list; {_WAY_OUT}")
    return at, id
