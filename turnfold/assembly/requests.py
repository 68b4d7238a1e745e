"""Which context a reply was made from. Stored with a reply that has thinking, and holding no text."""

import contextlib
import json
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnfold.messages.checks import NewTurn

_MOST_CONVERSATIONS = 4096


class Request(NamedTuple):
    """All that decides the messages of one read. The SQL functions read these names too."""

    redactions: int
    summary: int  # its number, or 0
    summary_role: str | None
    layout: str
    last_seq: int
    seqs: Sequence[int] | None  # in order, with OWN for the summary; None if no later read can be the same
    recalled: Sequence[int] = ()
    recalled_at: int = 0  # the turn that they stood before
    thinking_from: int = 0  # earlier turns had lost theirs
    recalled_on: int = 0  # the day that their ages were counted from
    recalled_parts: Sequence[tuple[int, int, int]] = ()  # turn, start and end

    def unrepeatable(self) -> "Request":
        return self._replace(seqs=None)


@dataclass(slots=True)
class _Read:
    request: Request
    last_seq: int  # with what this client has appended since
    awaits_reply: bool
    answered: bool = False


class RecentReads:
    """A client's last read of each conversation. Postgres cannot know it, since a read writes nothing."""

    def __init__(self) -> None:
        self._reads: OrderedDict[str, _Read] = OrderedDict()

    def note_read(self, id: str, request: Request, *, awaits_reply: bool) -> None:
        earlier = self._reads.pop(id, None)
        differs = earlier and not earlier.answered and earlier.request != request
        if earlier and differs and (earlier.awaits_reply or earlier.request.last_seq == request.last_seq):
            request = request.unrepeatable()  # the reply may come from either
        self._reads[id] = _Read(request, request.last_seq, awaits_reply)
        if len(self._reads) > _MOST_CONVERSATIONS:
            with contextlib.suppress(KeyError):  # another thread came first
                self._reads.popitem(last=False)

    def behind(self, id: str, batch: Sequence[NewTurn]) -> str | None:
        """What to store with the batch's last reply that has thinking, as JSON."""
        places = [place for place, turn in enumerate(batch, 1) if turn.has_thinking]
        if not places or (read := self._reads.get(id)) is None:
            return None
        stored = {**read.request._asdict(), "place": places[-1], "seq": read.last_seq + places[-1]}
        return json.dumps(stored, separators=(",", ":"))

    def note_append(self, id: str, batch: Sequence[NewTurn]) -> None:
        if read := self._reads.get(id):
            read.answered = read.answered or any(turn.role == "assistant" for turn in batch)
            read.last_seq += len(batch)

    def forget(self, id: str) -> None:
        self._reads.pop(id, None)
