"""Stores what is new in a whole history that a client sent again.

Postgres gives a hash of each stored turn. Only a turn whose bytes differ from the given ones is fetched, to
see whether it says the same, and the process remembers that it did.
"""

import contextlib
from collections import OrderedDict
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from turnfold.errors import InvalidMessage, UnrelatedHistory
from turnfold.formats import Message, format_of, role_of
from turnfold.formats.base import Tie
from turnfold.messages.checks import new_turn, new_turns, written
from turnfold.messages.sameness import digest, fits_blank
from turnfold.operations.core import Operations
from turnfold.storage import branches
from turnfold.storage.branches import Outline, hash_of
from turnfold.storage.statement import Program

_MOST_REMEMBERED = 50_000  # about 7 MB
# Hashes of a conversation's key with two spellings of one message. No edit can make an entry wrong.
_respelled: OrderedDict[bytes, None] = OrderedDict()


class _Given(NamedTuple):
    message: Message
    hash: bytes


class _Comparison(NamedTuple):
    """By place among the given messages."""

    same: set[int]
    blanks: dict[int, Message]  # redacted turns that the given message could have been


def sync(
    operations: Operations,
    id: str,
    messages: object,
    user: object,
    policy: object,
    keep_replaced_as: str | None,
) -> Program[int]:
    key = operations.key(id)
    owner = None if user is None else operations.key(user, "user")
    branch = None if keep_replaced_as is None else operations.key(keep_replaced_as, "keep_replaced_as")
    given = _checked(operations, messages)
    name = yield from operations.policy_name(policy)
    prompts = list(takewhile(lambda each: role_of(each.message) == "system", given))
    spoken = given[len(prompts) :]
    while True:
        stored = yield from branches.outline(key, len(spoken))
        if stored.user is not None and owner not in (None, stored.user):
            # Raises UserConflict, unless the conversation has changed meanwhile.
            yield from branches.write(key, stored, stored.last_seq, [], prompts={}, user=owner)
            continue
        if (comparison := (yield from _compare(key, spoken, stored, stored.leading_turns))) is None:
            continue
        keep, tail, redacted = _plan(prompts, spoken, stored, comparison)
        # A history that ends early is a late retry, and its prompt an old one.
        is_current = tail or stored.leading_turns + len(spoken) == stored.last_seq
        changed = (yield from _changed_prompts(key, prompts, stored)) if is_current else {}
        if changed is None:
            continue
        is_as_asked = owner in (None, stored.user) and name in (None, stored.policy)
        if not tail and not changed and (is_as_asked or not stored.last_seq):
            return stored.last_seq
        batch = new_turns(tail, operations.settings, pinned=False, at=None)
        if keep < stored.last_seq:
            operations.drop_cached(key)
        request = operations.reads.behind(key, batch)
        synced = yield from branches.write(
            key,
            stored,
            keep,
            batch,
            prompts={seq: new_turn(message, operations.settings) for seq, message in changed.items()},
            redacted=redacted,
            replaced_as=branch,
            policy=name,
            user=owner,
            request=request,
        )
        if synced is None:
            continue
        operations.reads.note_append(key, batch)
        if synced.due:
            operations.publisher.wake(key)
        if branch and synced.fork_due:
            operations.publisher.wake(branch)
        return synced.last_seq


def _checked(operations: Operations, messages: object) -> list[_Given]:
    """The limits of a batch hold only for what is new."""
    if not isinstance(messages, list | tuple):
        raise InvalidMessage(
            f"messages is of type {type(messages).__name__}; pass the whole history as a list. "
            "Nothing was stored."
        )
    given = []
    for number, value in enumerate(messages, 1):
        message, text, _ = written(value, operations.settings, f"message {number} of {len(messages)}")
        given.append(_Given(message, hash_of(text)))
    return given


def _changed_prompts(
    key: str, prompts: Sequence[_Given], stored: Outline
) -> Program[dict[int, Message] | None]:
    """By turn. Turns keep their numbers, so the count of prompts is fixed once another turn follows them."""
    count = stored.leading_turns
    if len(prompts) < count or (len(prompts) > count and stored.last_seq > count):
        return {}
    if (comparison := (yield from _compare(key, prompts[:count], stored, 0))) is None:
        return None
    unchanged = comparison.same.union(comparison.blanks)
    return {place + 1: prompts[place].message for place in range(count) if place not in unchanged}


def _compare(key: str, given: Sequence[_Given], stored: Outline, after: int) -> Program[_Comparison | None]:
    """With the turns after `after`. None if they changed between the two reads."""
    same, unknown = set(), {}
    hashes, first = stored.hashes[after:], after + 1
    for place, (each, hash) in enumerate(zip(given, hashes, strict=False)):
        if each.hash == hash or (pair := hash_of(f"{hash.hex()}{each.hash.hex()}{key}")) in _respelled:
            same.add(place)
        else:
            unknown[place] = pair
    turns = yield from branches.turns_at(key, [first + place for place in unknown])
    blanks = {}
    for place, pair in unknown.items():
        turn = turns.get(first + place)
        if turn is None or turn.hash != hashes[place]:
            return None
        if turn.redacted:
            if fits_blank(given[place].message, turn.message):
                blanks[place] = turn.message
        elif digest(given[place].message) == digest(turn.message):
            same.add(place)
            _remember(pair)
    return _Comparison(same, blanks)


def _remember(pair: bytes) -> None:
    _respelled[pair] = None
    if len(_respelled) > _MOST_REMEMBERED:
        with contextlib.suppress(KeyError):  # another thread came first
            _respelled.popitem(last=False)


def _plan(
    prompts: Sequence[_Given], spoken: Sequence[_Given], stored: Outline, comparison: _Comparison
) -> tuple[int, list[Message], list[bool]]:
    """The last turn that stays, the messages that follow it, and which of those are redacted."""
    if stored.last_seq == stored.leading_turns:
        return stored.last_seq, [each.message for each in (*prompts[stored.last_seq :], *spoken)], []
    leading, (same, blanks) = stored.leading_turns, comparison
    shared = 0
    while shared in same or shared in blanks:
        shared += 1
    if shared == len(spoken):
        return stored.last_seq, [], []
    if not shared:
        raise UnrelatedHistory(
            f"message {len(prompts) + 1} is not turn {leading + 1}, with which the conversation "
            "begins. Send the whole history; to start again, use a new id or rewind to 0. Nothing was stored."
        )
    # Any two reasoning items count as the same, but a provider takes a reply only after its own.
    while shared - 1 in same and _is_other_reasoning(spoken[shared - 1], stored.hashes[leading + shared - 1]):
        shared -= 1
    # Past an edit, a redacted turn is still the same one if what stands beside it is unchanged.
    kept_blank = _runs_beside(same, set(blanks))
    places = range(shared, len(spoken))
    tail = [blanks[place] if place in kept_blank else spoken[place].message for place in places]
    return leading + shared, tail, [place in kept_blank for place in places]


def _is_other_reasoning(given: _Given, stored_hash: bytes) -> bool:
    return given.hash != stored_hash and Tie.LEADS in format_of(given.message).ties(given.message)


def _runs_beside(anchors: set[int], places: set[int]) -> set[int]:
    """The `places` that reach an anchor through other `places` alone."""
    reached: set[int] = set()
    for step in (1, -1):
        for place in sorted(places)[::step]:
            if place - step in anchors or place - step in reached:
                reached.add(place)
    return reached
