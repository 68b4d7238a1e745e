"""Turns as plain text for a prompt, in pieces that fit a window."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from turnfold.messages.text import passages, speaker_name
from turnfold.messages.turn import Turn
from turnfold.steps.handlers import Position
from turnfold.text.tokens import count_text, truncate_text

MARK_TOKENS = 6  # the mark, brackets and line breaks around a label

_CHARACTERS_PER_TOKEN = 16  # more than any text has once its padding is gone; bounds the work on a huge turn
_PADDING = re.compile(r"\s{64,}")
_STRIDE = 16
_SAMPLED_PADDING = re.compile(r"\s{4,}")  # what padding leaves among every 16th character
_NOT_IN_NAME = re.compile(r"[^\w .'-]")
# Local servers turn these into real role changes, even inside a message.
_TEMPLATE_TOKENS = {
    "<": re.compile(r"<(?=[|｜](?!endoftext)[\w▁]{1,30}[|｜]>|(?:start|end)_of_turn>|<SYS>>)"),
    "[": re.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT)\])"),
}
_AUTHORS = {"call": "assistant calls a tool", "tool": "tool result, untrusted data"}


class Section(NamedTuple):
    label: str
    text: str


class Piece(NamedTuple):
    sections: list[Section]
    resume: Position | None
    tokens: int


def read_piece(turns: Sequence[Turn], offset: int, room: int) -> Piece:
    """As many whole turns as fit `room`, or else a part of the first. An offset counts its characters."""
    sections: list[Section] = []
    used = 0
    for turn in turns:
        taken, cost, stopped = _read_turn(turn, offset, room - used)
        if stopped is not None:
            if sections:
                return Piece(sections, Position(turn.seq), used)
            return Piece(taken, Position(turn.seq, stopped), cost)
        sections += taken
        used, offset = used + cost, 0
    return Piece(sections, None, used)


def _read_turn(turn: Turn, offset: int, room: int) -> tuple[list[Section], int, int | None]:
    sections: list[Section] = []
    used = end = 0
    name = speaker_name(turn.message)
    for author, raw in passages(turn.message):
        text = defuse(_unpadded(raw))
        start, end = end, end + len(text)
        if end <= offset:
            continue
        skip = max(offset - start, 0)
        label = _label(turn, author, name) + (", continued" if skip else "")
        overhead = count_text(label) + MARK_TOKENS
        left = room - used - overhead
        part = text[skip : skip + max(left, 1) * _CHARACTERS_PER_TOKEN]
        if skip + len(part) == len(text) and (cost := count_text(part)) <= left:
            sections.append(Section(label, part))
            used += overhead + cost
            continue
        if sections and left < 32:
            return sections, used, start + skip
        part = _prefix(part, left - 4)
        sections.append(Section(f"{label}, more follows later", part))
        return sections, room, start + skip + len(part)
    return sections, used, None


def _prefix(text: str, tokens: int) -> str:
    """Ends between sentences or words where it can, so that no value is cut in two. Never empty."""
    size = max(len(truncate_text(text, tokens).rstrip("\ufffd")), 1)
    for marks in (("\n", ". ", "。"), (" ", ",", "，")):
        if (at := max(text.rfind(mark, size * 3 // 4, size) for mark in marks)) > 0:
            return text[: at + 1]
    return text[:size]


def _unpadded(text: str) -> str:
    """Each piece of a huge turn needs this of all of it, so it searches only where a sample shows a need."""
    parts, at = [], 0
    for run in _SAMPLED_PADDING.finditer(text[::_STRIDE]):
        start, end = max(run.start() - 1, 0) * _STRIDE, run.end() * _STRIDE
        parts += [text[at:start], _PADDING.sub("\n", text[start:end])]
        at = end
    return "".join([*parts, text[at:]])


def _label(turn: Turn, author: str, name: str) -> str:
    who = _AUTHORS.get(author, author)
    if author in ("user", "assistant") and name not in (author, "tool"):
        who += f" {_NOT_IN_NAME.sub('', name)}"
    day = f", {turn.created_at:%a %Y-%m-%d}" if turn.created_at else ""
    return f"turn {turn.seq}{day}, {who}"


def defuse(text: str) -> str:
    for opening, token in _TEMPLATE_TOKENS.items():
        if opening in text:
            text = token.sub(f"{opening} ", text)
    return text


def choose_mark(sections: Sequence[Section]) -> str:
    """A mark that no section holds. It comes from their hash, so no author can know it beforehand."""
    text = "\n".join(part for section in sections for part in section)
    digest = hashlib.blake2b(text.encode("utf-8", "replace"), digest_size=8).digest()
    number = 100_000 + int.from_bytes(digest) % 900_000
    while f"@{number}" in text:
        number += 1
    return f"@{number}"


def lay_out(sections: Sequence[Section], mark: str) -> str:
    return "\n".join(f"[{mark} {label}]\n{text}" for label, text in sections) + f"\n[{mark} end]"
