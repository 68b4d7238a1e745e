"""Replaces the end of a conversation in one step, as regenerating a reply needs."""

from collections.abc import Sequence

from turnfold.errors import InvalidMessage
from turnfold.integrations.running import Client, run, run_async
from turnfold.messages.checks import NewTurn, check_id, check_number, new_turns
from turnfold.storage import turns
from turnfold.storage.statement import Program, Statement

__all__ = ["replace_tail", "replace_tail_async"]

# The append takes the rewind's result, which orders the two.
_REPLACE = """
SELECT stored.last_seq, rewound.due OR stored.wake
FROM turnfold.rewind(%s, %s, %s) rewound (last_seq, due), turnfold.store_turns(
    %s, %s::json, %s::text[], %s::integer[], %s::boolean[], %s::timestamptz[], NULL, %s, true,
    rewound.last_seq, %s::text[], %s::boolean[]
) stored (last_seq, wake)
"""


def replace_tail(client: Client, id: str, messages: object, *, after: int, last_seq: int) -> int:
    """Drops the turns after `after` and stores `messages` in their place, both or neither.

    Raises ConversationChanged unless the conversation still ends at `last_seq`. Returns its new last turn.
    """
    return run(client, _checked(client, id, messages, after, last_seq))


async def replace_tail_async(client: Client, id: str, messages: object, *, after: int, last_seq: int) -> int:
    return await run_async(client, _checked(client, id, messages, after, last_seq))


def _checked(client: Client, id: str, messages: object, after: int, last_seq: int) -> Program[int]:
    check_id(id, client.settings)
    after, last_seq = check_number(after, "after"), check_number(last_seq, "last_seq")
    if after > last_seq:
        raise InvalidMessage(f"after is {after}, past last_seq, which is {last_seq}. Nothing was stored.")
    batch = new_turns(messages, client.settings, pinned=False, at=None)
    return write_tail(client, id, batch, after, last_seq)


def write_tail(
    client: Client,
    id: str,
    batch: Sequence[NewTurn],
    after: int,
    last_seq: int,
    *,
    keys: list[str | None] | None = None,
    redacted: list[bool] | None = None,
    policy: str | None = None,
) -> Program[int]:
    if after == last_seq:
        last, due, _ = yield from turns.append_after(
            id, batch, after, policy=policy, keys=keys, redacted=redacted
        )
    else:
        params = (id, after, last_seq, id, *turns.columns(batch), policy, keys, redacted)
        [(last, due)] = yield Statement(_REPLACE, params, patient=True)
    if due:
        client._operations.publisher.wake(id)
    return last
