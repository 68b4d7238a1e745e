"""Replaces the end of a conversation in one step, as regenerating a reply needs."""

from typing import Any

from turnfold.errors import InvalidMessage
from turnfold.integrations.running import Client, run, run_async
from turnfold.messages.checks import check_id, check_number, new_turns
from turnfold.operations import Program

__all__ = ["replace_tail", "replace_tail_async"]


def replace_tail(
    client: Client, id: str, messages: object, *, after: int, last_seq: int, connection: Any = None
) -> int:
    """Drops the turns after `after` and stores `messages` in their place, both or neither.

    Raises ConversationChanged unless the conversation still ends at `last_seq`. Returns its new last turn.
    """
    return run(client, _checked(client, id, messages, after, last_seq), connection=connection)


async def replace_tail_async(
    client: Client, id: str, messages: object, *, after: int, last_seq: int, connection: Any = None
) -> int:
    return await run_async(
        client, _checked(client, id, messages, after, last_seq), messages, connection=connection
    )


def _checked(client: Client, id: str, messages: object, after: int, last_seq: int) -> Program[int]:
    check_id(id, client.settings)
    after, last_seq = check_number(after, "after"), check_number(last_seq, "last_seq")
    if after > last_seq:
        raise InvalidMessage(f"after is {after}, past last_seq, which is {last_seq}. Nothing was stored.")
    batch = new_turns(messages, client.settings, pinned=False, at=None)
    return client.operations.replace_tail(id, batch, after, last_seq)
