"""Pages of conversations, and their titles and metadata. storage/sql/listing.sql explains the order."""

from datetime import datetime

from turnfold.storage.statement import Program, Rows, Statement

# Longer than most pauses within a chat. Each longer pause costs two updates that are not in place.
IDLE_SECONDS = 300
_LISTED_AT_ONCE = 500  # their rows stay locked until the statement ends

_COLUMNS = """
id, user_id, title, metadata::text, coalesce(created_at, turnfold.first_written(id, updated_at)), updated_at,
last_seq
"""
_ONE = f"SELECT {_COLUMNS} FROM turnfold.conversations WHERE id = %s"
_PAGE = f"SELECT {_COLUMNS} FROM turnfold.list_conversations(%s, %s, %s::timestamptz, %s, %s::integer)"
# The subquery takes the conversation's lock first, and only once.
_LOCKED = "(SELECT turnfold.lock_briefly(%s, false))"
_IS_UNCHANGED = "coalesce(coalesce(metadata::text, '{}') = %s::text, true)"
_UPDATE = f"""
UPDATE turnfold.conversations SET
    title = nullif(coalesce(given.new_title, title), ''), metadata = coalesce(given.new_metadata, metadata)
FROM (SELECT {_LOCKED}, %s::text, %s::json) given (key, new_title, new_metadata)
WHERE id = given.key AND {_IS_UNCHANGED} RETURNING true
"""
_TURN_ID = "turnfold.turn_id(id, conversation_id, seq, created_at)::text"
_TURN = f"""
SELECT {_TURN_ID}, coalesce(metadata::text, '{{}}') FROM turnfold.turns
WHERE conversation_id = %s AND seq = %s::integer
"""
_UPDATE_TURN = f"""
UPDATE turnfold.turns SET metadata = given.new_metadata
FROM (SELECT {_LOCKED}, %s::integer, %s::json) given (conversation, turn, new_metadata)
WHERE conversation_id = given.conversation AND seq = given.turn AND coalesce({_TURN_ID} = %s::text, true)
    AND {_IS_UNCHANGED}
RETURNING true
"""


def one(key: str) -> Program[Rows]:
    return (yield Statement(_ONE, (key,), binary=True))


def page(tenant: str, user: str | None, before: tuple[datetime, str] | None, limit: int) -> Program[Rows]:
    at, key = ("infinity", "") if before is None else (before[0].isoformat(), before[1])
    return (yield Statement(_PAGE, (tenant, user, at, key, limit), binary=True, hot=True))


def metadata_of(key: str) -> Program[str | None]:
    """As JSON. None if there is no such conversation."""
    rows = yield Statement(
        "SELECT coalesce(metadata::text, '{}') FROM turnfold.conversations WHERE id = %s", (key,)
    )
    return rows[0][0] if rows else None


def update(key: str, title: str | None, metadata: str | None, was: str | None = None) -> Program[bool]:
    """Returns False if there is no such conversation, or its metadata is no longer `was`."""
    return bool((yield Statement(_UPDATE, (key, title, metadata, was))))


def turn_metadata(key: str, seq: int) -> Program[tuple[str, str] | None]:
    """The turn's id, and its metadata as JSON."""
    rows = yield Statement(_TURN, (key, seq))
    return (rows[0][0], rows[0][1]) if rows else None


def update_turn(key: str, seq: int, metadata: str, was: tuple[str, str] | None = None) -> Program[bool]:
    """Returns False if there is no such turn, or `turn_metadata` would no longer give `was`."""
    return bool((yield Statement(_UPDATE_TURN, (key, seq, metadata, *(was or (None, None))))))


def list_idle(idle_seconds: float = IDLE_SECONDS) -> Program[bool]:
    """The sweep's part. Returns whether there may be more."""
    rows = yield Statement("SELECT turnfold.list_idle(%s, %s)", (idle_seconds, _LISTED_AT_ONCE))
    return bool(rows[0][0] == _LISTED_AT_ONCE)
