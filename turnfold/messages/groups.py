"""Where a cut may fall. A group is a run of turns that a provider accepts only together."""

from collections.abc import Sequence
from itertools import takewhile

from turnfold.formats import Message, format_of, has_signed_thinking, is_empty_reply, is_plain, links, role_of
from turnfold.formats.base import Tie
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
    in_reply = False
    for index, turn in enumerate(turns):
        if index > bound_through and is_plain(turn.message):
            groups.append([turn])  # as below, but a backlog has a thousand of these
            in_reply = False
            continue
        message, role, ties = turn.message, role_of(turn.message), _ties(turn.message)
        calls = role == "assistant" and any(is_call for is_call, _ in links(message))
        # One reply can be several messages, and those after its reasoning or first call depend on it.
        in_reply = in_reply and role == "assistant" and (Tie.ITEM in ties or calls)
        if groups and (index <= bound_through or in_reply or role == "tool" or Tie.FOLLOWS in ties):
            groups[-1].append(turn)
        else:
            groups.append([turn])
        bound_through = max(bound_through, last_result.get(index, -1), index + (Tie.LEADS in ties))
        in_reply = in_reply or calls or (Tie.ITEM in ties and Tie.LEADS in ties)
    return [tuple(members) for members in groups]


def is_exchange(members: Group) -> bool:
    """Whether a group at the very end is a tool exchange that the model has yet to continue."""
    last = members[-1].message
    if ends_with_result(last) or Tie.LEADS in _ties(last):
        return True
    pairs, _ = pair(members)
    calls = sum(is_call for turn in members for is_call, _ in links(turn.message))
    return calls > len(pairs) or (len(members) > 1 and role_of(last) == "system")


def ends_with_result(message: Message) -> bool:
    """Some formats keep a result in the reply that asked for it."""
    last_part = list(format_of(message).parts(message))[-1:]
    return role_of(message) == "tool" or any(part.kind == "result" for part in last_part)


def sendable(turns: Sequence[Turn], *, has_gaps: bool) -> list[Turn]:
    """Leaves out what a provider would refuse: an empty reply, or a result whose call is no longer there."""
    ties = [_ties(turn.message) for turn in turns]
    orphans = pair(turns)[1] if has_gaps and not any(Tie.HIDES_CALLS in each for each in ties) else ()

    def is_refused(index: int, message: Message) -> bool:
        if index in orphans and role_of(message) == "tool":
            return Tie.NAMES_NO_CALL not in ties[index]
        if has_signed_thinking(message) and [role_of(t.message) for t in turns[index + 1 : index + 2]] == [
            "user"
        ]:
            message = format_of(message).without_signed(message)  # aborted while it was thinking
        return is_empty_reply(message) and not (index and Tie.LEADS in ties[index - 1])

    return [turn for index, turn in enumerate(turns) if not is_refused(index, turn.message)]


def opening_replies(groups: Sequence[Group], newest_user: int) -> int:
    """How many groups must also go, where a request with no summary has to begin with a user turn."""
    if not any(format_of(turn.message).opens_with_user for members in groups for turn in members):
        return 0
    opening = takewhile(lambda g: g[0].seq < newest_user and role_of(g[0].message) != "user", groups)
    return len(list(opening))


def _ties(message: Message) -> Tie:
    return Tie.NONE if is_plain(message) else format_of(message).ties(message)
