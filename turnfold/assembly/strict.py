"""The strict layout: one system message at most, first; then the user and the assistant in turn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from turnfold.formats import CHAT, Format, Message, format_of, links, role_of
from turnfold.formats.responses import Responses
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.policy.view import OWN, SUMMARY_PREFIX
from turnfold.text.tokens import Counter

OPENING = "[Start of the conversation]"
NO_REPLY = "[No reply]"
SUMMARY_END = "[End of the summary]"


class Merged(NamedTuple):
    turns: list[Turn]  # a merged message has the number of the first turn in it
    seqs: list[int]  # the turns that were merged, moved or given another role


def merge(turns: Sequence[Turn], format: Format, count: Counter) -> Merged:
    def own(role: str, text: str) -> list[Turn]:
        message = format.write(role, text)
        return [Turn(OWN, message, None, count_message(message, count))]

    system = [turn for turn in turns if _is_system(turn.message)]
    runs: list[list[Turn]] = []
    previous = None
    for turn in turns:
        if _is_system(turn.message):
            continue
        role = role_of(turn.message)
        if previous is None and role != "user" and "role" in turn.message:
            runs.append(own("user", OPENING))
        elif previous == "tool" and role == "user":
            # Templates skip calls and results when they check the order.
            runs.append(own("assistant", NO_REPLY))
        if role == previous and _can_merge(runs[-1][-1].message, turn.message):
            runs[-1].append(turn)
        else:
            runs.append([turn])
        previous = role if previous or "role" in turn.message or links(turn.message) else None

    merged = Merged([], [])
    for run in [system, *runs] if system else runs:
        in_place = run is not system or (run[0] is turns[0] and run[0].message["role"] == "system")
        if len(run) == 1 and in_place:
            merged.turns.append(run[0])
            continue
        seqs = [turn.seq for turn in run if turn.seq != OWN]
        message = _merged(run, format) | ({"role": "system"} if run is system else {})
        merged.turns.append(Turn(seqs[0] if seqs else OWN, message, None, count_message(message, count)))
        merged.seqs.extend(seqs)
    merged.seqs.sort()
    return merged


def split_summary(message: Message) -> tuple[list[Message], str, list[Message]] | None:
    """Undoes a merge: what stood before the summary, its text, and what stood after. None if it has none."""
    key = format_of(message).body
    body = message.get(key)
    before: Any
    after: Any
    if isinstance(body, str):
        before, prefix, rest = f"\n\n{body}".partition(f"\n\n{SUMMARY_PREFIX}")
        text, _, after = rest.partition(f"\n\n{SUMMARY_END}\n\n")
        before = before[2:]
        if not prefix:
            return None
    else:
        blocks = format_of(message).blocks(message)
        texts = [str(block.get("text")) for block in blocks]
        place = next((n for n, text in enumerate(texts) if text.startswith(SUMMARY_PREFIX)), None)
        if place is None:
            return None
        before, text, after = blocks[:place], texts[place].removeprefix(SUMMARY_PREFIX), blocks[place + 1 :]
        after = after[texts[place + 1 : place + 2] == [SUMMARY_END] :]
    return [{**message, key: before}] if before else [], text, [{**message, key: after}] if after else []


def _is_system(message: Message) -> bool:
    return role_of(message) == "system" and format_of(message).state(message) is None


def _can_merge(first: Message, second: Message) -> bool:
    """Items stay apart, and so do results that are messages of their own."""
    return all(
        message.get("role") not in (None, "tool", "function")
        and not isinstance(format_of(message), Responses)
        for message in (first, second)
    )


def _merged(run: list[Turn], format: Format) -> Message:
    messages = []
    for turn in run:
        messages.append(turn.message)
        if turn.seq == OWN and turn is not run[-1] and plain_text(turn.message).startswith(SUMMARY_PREFIX):
            messages.append(format.write(turn.message["role"], SUMMARY_END))
    shaped = (each for each in map(format_of, messages) if each is not CHAT)
    return next(shaped, CHAT).merged(messages)
