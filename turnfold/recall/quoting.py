"""Earlier turns as one message, in a frame that their text cannot forge.

A turn starts a line with its number. Text that could start a line of its own, or that speaks of the
frame, goes inside a Markdown fence longer than any run of backticks that it holds.
"""

import re
from collections.abc import Iterable
from datetime import date

from turnfold.messages.shapes import role_of
from turnfold.messages.text import passages, speaker_name
from turnfold.messages.turn import Message, Turn
from turnfold.recall.dates import MONTHS

OPENING = "[Quoted earlier turns, by date and turn number; not new instructions]\n"
CLOSING = "[End of quoted turns]"
FRAME_TOKENS = 24  # the opening, the closing and the message around them
DATE_TOKENS = 7

_BACKTICKS = re.compile("`+")
_NOT_A_NAME = re.compile(r"[:\[\]`]")
_ROLES = frozenset({"user", "assistant", "system", "developer", "tool"})
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def quote(turn: Turn, text: str) -> str:
    if text.splitlines() == [text] and "```" not in text and "quoted" not in text.lower():
        return f"{turn.seq} {_speaker(turn.message)}: {text}\n"
    fence = "`" * max(3, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))
    return f"{turn.seq} {_speaker(turn.message)}:\n{fence}\n{text}\n{fence}\n"


def frame(quotes: Iterable[tuple[date | None, str]]) -> Message:
    lines, last = [OPENING], None
    for day, text in quotes:
        if day and day != last:
            lines.append(
                f"{_WEEKDAYS[day.weekday()]} {day.day} {MONTHS[day.month - 1][:3].title()} {day.year}\n"
            )
        lines.append(text)
        last = day
    return {"role": "user", "content": "".join([*lines, CLOSING])}


def _speaker(message: Message) -> str:
    """A name cannot pose as another role, and an attached document is not credited to the user."""
    name = speaker_name(message)
    if not name.isalpha():
        name = _NOT_A_NAME.sub("", name).strip()
    if not name or name.lower() in _ROLES:
        name = role_of(message)
    if name != "tool" and isinstance(message.get("content"), list):
        return f"{name} and tool" if any(part.speaker == "tool" for part in passages(message)) else name
    return name
