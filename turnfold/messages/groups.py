"""Where a cut may fall. A group is a run of turns that a provider accepts only together."""

from collections.abc import Sequence
from itertools import takewhile

from turnfold.formats import Message, format_of, links, role_of
from turnfold.formats.base import type_of
from turnfold.messages.turn import Turn

Group = tuple[Turn, ...]


def pair(turns: Sequence[Turn]) -> tuple[list[tuple[int, int]], set[int]]:
    """Pairs each result with the nearest open call. Returns pairs and leftover results, by index."""
    waiting: dict[str, list[int]] = {}
    pairs, unpaired = [], set()
    for index, turn in enumerate(turns):
        for is_call, call_id in links(turn.message):
            if is_call:
                waiting.setdefault(call_id, []).append(index)
            elif waiting.get(call_id):
                pairs.append((waiting[call_id].pop(), index))
            else:
                unpaired.add(index)
    return pairs, unpaired


def group(turns: Sequence[Turn]) -> list[Group]:
    last_result = dict(pair(turns)[0])
    groups: list[list[Turn]] = []
    bound_through = -1
    in_response = False
    for index, turn in enumerate(turns):
        message, role = turn.message, role_of(turn.message)
        calls = role == "assistant" and any(is_call for is_call, _ in links(message))
        # One reply can be several messages, and those after its reasoning or first call depend on it.
        in_response = in_response and role == "assistant" and ("type" in message or calls)
        if groups and (index <= bound_through or in_response or _follows(message, role)):
            groups[-1].append(turn)
        else:
            groups.append([turn])
        bound_through = max(bound_through, last_result.get(index, -1), index + _leads(message))
        if calls or type_of(message) == "reasoning":
            in_response = True
    return [tuple(members) for members in groups]


def is_exchange(members: Group) -> bool:
    """Whether a group at the very end is a tool exchange that the model has yet to continue."""
    last = members[-1].message
    if role_of(last) == "tool" or _leads(last):
        return True
    pairs, _ = pair(members)
    calls = sum(is_call for turn in members for is_call, _ in links(turn.message))
    return calls > len(pairs) or (len(members) > 1 and role_of(last) == "system")


def opening_replies(groups: Sequence[Group], newest_user: int) -> int:
    """How many groups must also go, where a request with no summary has to begin with a user turn."""
    if not any(format_of(turn.message).opens_with_user for members in groups for turn in members):
        return 0
    opening = takewhile(lambda g: g[0].seq < newest_user and role_of(g[0].message) != "user", groups)
    return len(list(opening))


def _leads(message: Message) -> bool:
    parts = list(format_of(message).parts(message))
    return type_of(message) == "reasoning" or (bool(parts) and parts[-1].kind == "signed")


def _follows(message: Message, role: str) -> bool:
    # Anthropic takes a system message in mid-conversation only after the turn that it comments on.
    return role == "tool" or (message.get("role") == "system" and isinstance(message.get("content"), list))
