"""Checks what a file says of a conversation besides its turns. A user may have edited it."""

from datetime import datetime
from typing import Any

from turnfold.errors import InvalidMessage
from turnfold.messages.checks import check_id, check_metadata, check_time
from turnfold.operations.listing import MAX_TITLE_LENGTH, check_title
from turnfold.settings import Settings
from turnfold.storage.transfer import Details
from turnfold.tenants import Tenant
from turnfold.text.storable import storable
from turnfold.transfer.records import Conversation, as_uuid, shown


def details_of(conversation: Conversation, tenant: Tenant, user: str | None, settings: Settings) -> Details:
    """`user` is the one to whom all of the file must belong, if any."""
    given = conversation.details
    if (named := given.get("user")) is not None:
        check_id(named, settings, "user")
        if user not in (None, named):
            raise InvalidMessage(
                f"the conversation belongs to {shown(named)}, not to {shown(user)}. Check --user."
            )
    user = user or named
    title, metadata, family = map(given.get, ("title", "metadata", "family"))
    if family is not None and as_uuid(family) is None:
        raise InvalidMessage(f"the family is {shown(family)}; expected a UUID, as in the export.")
    if title is not None:
        title = check_title(title)
    elif label := given.get("label"):
        title = storable(label)[:MAX_TITLE_LENGTH]  # no reason to refuse a whole history
    return Details(
        user=user and tenant.key(user),
        title=title or None,
        metadata=None if metadata is None else check_metadata(metadata, settings),
        family=as_uuid(family),
        created_at=conversation.started if given else None,
        updated_at=_time(given.get("updated_at")),
    )


def _time(value: Any) -> datetime | None:
    try:
        return None if value is None else check_time(datetime.fromisoformat(value))
    except (TypeError, ValueError):
        raise InvalidMessage(
            f"updated_at is {shown(value)}; expected a time such as 2024-03-15T14:30:00Z."
        ) from None
