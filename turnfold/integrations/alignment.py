"""Finds what a framework's list of messages adds to, or changes in, the stored conversation.

Only a window at the end is compared, so the work does not grow with the conversation.
"""

from collections.abc import Mapping
from typing import NamedTuple

from turnfold.formats import Message, links, role_of
from turnfold.messages.sameness import digest

WINDOW = 32
_SAID = ("role", "content", "name", "tool_calls", "tool_call_id")


class Entry(NamedTuple):
    message: Message
    key: str | None = None  # made of the framework's id for the message
    redacted: bool = False

    @property
    def role(self) -> str:
        return role_of(self.message)

    @property
    def gist(self) -> tuple[object, ...]:
        """What is left of a message that an application has kept in a store of its own."""
        return self.role, digest(self.message), tuple(links(self.message))


class Plan(NamedTuple):
    keep: int  # the stored turns up to here stay
    start: int  # the given messages from here on follow them
    end: int  # the turn of the last given message, if none follows


def plan(
    given: Mapping[int, Entry], stored: Mapping[int, Entry], *, mirror: bool | None, checkpointed: bool
) -> Plan:
    """`given` is the end of the list, by place from 0. `stored` holds the last turn and those that may match.

    Turns are dropped only on firm evidence: without a checkpointer they may be the only copy.
    """
    last, size = max(stored, default=0), max(given) + 1
    seqs = {turn.key: seq for seq, turn in stored.items() if turn.key}
    known = {place: seqs[entry.key] for place, entry in given.items() if entry.key in seqs}
    follows = checkpointed if mirror is None else mirror
    if not follows:
        # A question that was reworded under its old id is a new one.
        known = {
            place: seq
            for place, seq in known.items()
            if (given[place].role != "user" and place < size - 1) or _same(given[place], stored[seq])
        }
    spoken = any(given[place].role != "system" for place in known)
    if spoken and follows:
        start, seq = _first_difference(given, stored, known, checkpointed)
        only_first = all(place == 0 or given[place].role == "system" for place in known)
        trimmed = only_first and max(known) < start < size and _moved_on(stored, seq)
        return Plan(last if trimmed else seq, start, seq)

    start, seq = (max(known) + 1, known[max(known)]) if spoken else _longest_overlap(given, stored)
    if mirror and start and given[start - 1].role != "system":
        return Plan(seq, start, seq)
    if start == size and seq < last and given[size - 1].role == "user":
        # The question is asked again. Its old reply goes, unless the conversation has moved on since.
        return Plan(last, size - 1, last) if _moved_on(stored, seq) else Plan(seq, start, seq)
    if start < size and seq < last and stored[last].role == "user" and stored[last].gist == given[start].gist:
        return Plan(last - 1, start, last)  # a failed run, sent again under a new id
    return Plan(last, start, seq)


def _moved_on(stored: Mapping[int, Entry], seq: int) -> bool:
    return any(n not in stored or stored[n].role == "user" for n in range(seq + 1, max(stored) + 1))


def _first_difference(
    given: Mapping[int, Entry], stored: Mapping[int, Entry], known: Mapping[int, int], stable_ids: bool
) -> tuple[int, int]:
    place = min(known)
    seq = known[place] - 1
    keys = {entry.key for entry in given.values()}
    at_front = True
    while place in given:
        # Applications trim old messages and keep the first. That bounds their state; it is not an edit.
        if at_front and known.get(place, 0) > seq + 1:
            seq = known[place] - 1
        turn = stored.get(seq + 1)
        if turn is None or not _same(given[place], turn):
            break
        if turn.key not in (None, given[place].key) and (stable_ids or place in known or turn.key in keys):
            break  # the same words, but the ids show that it is another message
        at_front = at_front and (place == 0 or given[place].role == "system")
        place, seq = place + 1, seq + 1
    return place, seq


def _same(entry: Entry, turn: Entry) -> bool:
    if turn.redacted:
        return entry.role == turn.role and turn.key in (entry.key, None)
    if entry.key and entry.key == turn.key:
        return all(entry.message.get(name) == turn.message.get(name) for name in _SAID)
    return entry.gist == turn.gist


def _longest_overlap(given: Mapping[int, Entry], stored: Mapping[int, Entry]) -> tuple[int, int]:
    """Matches history that is sent again under new ids. Gives the place after it, and its last turn."""
    places = _gists(given, with_tools=True)
    # An application may keep only what the two sides said, without the tool calls between.
    turns = _gists(stored, with_tools=any(gist[2] for _, gist in places))
    last = max(stored, default=0)
    best = (0, 0, 0)
    runs: dict[tuple[int, int], tuple[int, bool]] = {}
    for i, (place, gist) in enumerate(places):
        for j, (seq, other) in enumerate(turns):
            if gist != other and not (
                stored[seq].redacted and gist[0] == other[0] and (i - 1, j - 1) in runs
            ):
                continue
            length, replied = runs.get((i - 1, j - 1), (0, False))
            length, replied = runs[i, j] = length + 1, replied or gist[0] == "assistant"
            # A user may well say the same thing twice, so only a reply or a system prompt is evidence.
            is_prompt = gist[0] == "system" and seq == place + 1
            if is_prompt or (replied and (length > 1 or seq in (last, place + 1))):
                best = max(best, (length, seq, place + 1))
    return best[2], best[1]


def _gists(entries: Mapping[int, Entry], *, with_tools: bool) -> list[tuple[int, tuple[object, ...]]]:
    gists = [(number, entries[number].gist) for number in sorted(entries)]
    return [(number, gist) for number, gist in gists if with_tools or not gist[2]]
