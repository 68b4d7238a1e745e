"""Who wrote which text in some turns, cut down to what one fold may read."""

from collections.abc import Sequence
from typing import NamedTuple

from turnfold.messages.text import Passage, passages, speaker_name
from turnfold.messages.turn import Turn

_READ = 200_000  # characters that one call reads of the user, and again of all others
_MOST_PASSAGES = 64  # of one turn


class Source(NamedTuple):
    """A stretch of a turn with one author. `role` is user, assistant, call or tool."""

    seq: int
    role: str
    speaker: str
    date: str | None
    text: str


def sources(turns: Sequence[Turn]) -> tuple[list[Source], list[Source]]:
    """What the user wrote, and what all others did."""
    own: list[Source] = []
    others: list[Source] = []
    for turn in turns:
        if turn.pinned:
            continue
        date = turn.created_at.date().isoformat() if turn.created_at else None
        name = speaker_name(turn.message)
        for role, text in _joined(passages(turn.message)):
            if role != "system":
                speaker = role if "tool" in (name, role) else name
                (own if role == "user" else others).append(Source(turn.seq, role, speaker, date, text))
    return within(own, _READ), within(others, _READ)


def within(found: list[Source], budget: int) -> list[Source]:
    """Past `budget` characters, the longest passages give up their middles."""
    share = _fair_share(sorted(len(source.text) for source in found), budget)
    return [s if len(s.text) <= share else s._replace(text=_ends(s.text, share)) for s in found]


def _joined(found: list[Passage]) -> list[Passage]:
    """Each passage is sure of some room, so countless short ones are read as one for each author."""
    if len(found) <= _MOST_PASSAGES:
        return found
    speakers = dict.fromkeys(passage.speaker for passage in found)
    return [Passage(who, "\n\n".join(text for by, text in found if by == who)) for who in speakers]


def _fair_share(sizes: list[int], budget: int) -> int:
    for index, size in enumerate(sizes):
        share = budget // (len(sizes) - index)
        if size > share:
            return max(share, 200)
        budget -= size
    return sizes[-1] if sizes else 0


def _ends(text: str, size: int) -> str:
    """The head and tail of a text, in whole sentences, so that no value or negation is cut in two."""
    head, start = text[: size * 2 // 3], len(text) - size // 3
    head = head[: max(head.rfind(mark) for mark in ("\n", ". ", "! ", "? ", "。")) + 1]
    breaks = [at for mark in ("\n", ". ", "! ", "? ", "。") if (at := text.find(mark, start)) >= 0]
    if not breaks:
        return head
    start = min(breaks) + 1
    fence = "```\n" if text.count("```", len(head), start) % 2 else ""
    return f"{head}\n\n{fence}{text[start:].lstrip(' ')}"
