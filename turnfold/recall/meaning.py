"""What an encoder is shown of a turn, and how much its verdict counts."""

import math
from typing import NamedTuple

from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.recall.columns import byte
from turnfold.recall.outline import is_by_machine
from turnfold.text.storable import storable

_CHARACTERS = 1000
_MACHINE_CHARACTERS = 500  # a reply names its subject first, and replies are most of the text
_SPREAD = 0.068  # of the cosines between a query and unrelated turns
_MOST_RIVALS = 500
_CLEAR = 0.15  # above chance


class Similarity(NamedTuple):
    """By place: how far a turn's cosine is above the usual, in 255ths. 0 is for a turn with no vector."""

    column: bytes

    @property
    def chance(self) -> float:
        """About what the best of so many unrelated turns reaches."""
        rivals = min(len(self.column) - self.column.count(0), _MOST_RIVALS)
        return _SPREAD * (0.67 + math.sqrt(2 * math.log(max(rivals, 2))))

    @property
    def sureness(self) -> float:
        """From 0 to 1, that some turn is about what the query is about."""
        return max(0, min(1, (max(self.column) / 255 - self.chance) / _CLEAR))

    def relative(self) -> bytes:
        """As a share of the best, but not so that the best of nothing looks good."""
        best = max(max(self.column), 255 * (self.chance + _CLEAR / 2))
        return self.column.translate(b"".join(byte(min(1, value / best)) for value in range(256)))

    def alike(self, share_of_best: float = 0) -> list[int]:
        """The places that beat chance, best first."""
        least = max(255 * self.chance, share_of_best * max(self.column))
        found = [(value, place) for place, value in enumerate(self.column) if value > least]
        return [place for _, place in sorted(found, reverse=True)]


def turn_text(turn: Turn) -> str:
    text = plain_text(turn.message)
    return text[:_MACHINE_CHARACTERS] if is_by_machine(turn.message) else ends(text)


def ends(text: str) -> str:
    """People put their own words before or after what they paste."""
    if len(text) > _CHARACTERS:
        text = f"{text[: _CHARACTERS // 2]} {text[-_CHARACTERS // 2 :]}"
    return storable(text)
