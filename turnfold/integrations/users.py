"""What the adapters share about a conversation's user."""

from typing import Literal

from turnfold.integrations.running import Client
from turnfold.operations import Program, listing

Scope = Literal["conversation", "user"]


def claim(client: Client, id: str, user: str | None, *, create: bool = False) -> Program[None]:
    """Raises UserConflict if the conversation is another user's. One that is nobody's becomes this user's."""
    if user is None:
        return
    found = yield from listing.conversation(client.operations, id)
    if found.user != user if found else create:
        yield from client.operations.append(id, [], user=user)
