"""Lines a history up with stored turns, where its digests alone do not find them."""

from collections.abc import Iterator

from turnfold.formats import role_of
from turnfold.messages.sameness import fits_blank
from turnfold.server.proxy.history import History, short_digest
from turnfold.storage.digests import Match, Position, Run, StoredTurn

_MOST_STARTS = 16  # a history that repeats itself could start at every turn


def matches_in(run: Run, history: History) -> Iterator[Match]:
    """From the conversation's first turn if the run has that, and as a window from each turn that fits."""
    turns = [_digested(turn) for turn in run.turns if turn.role != "system"]

    def match(length: int, last: StoredTurn | None) -> Match:
        position = Position(run.conversation, last.seq, last.id) if last else Position(run.conversation)
        return Match(length, position, run.last_seq, run.redactions)

    is_beginning = not run.turns or run.turns[0].seq == 1
    if is_beginning:
        length = _common_length(history, turns, 0)
        prompt = [turn for turn in run.turns if not turns or turn.seq < turns[0].seq]
        yield match(length, turns[length - 1] if length else prompt[-1] if prompt else None)

    starts = [n for n in range(is_beginning, len(turns)) if _is_same(history, 0, turns[n])]
    likeliest = len(turns) - history.answered
    for start in sorted(starts, key=lambda start: abs(start - likeliest))[:_MOST_STARTS]:
        same = turns[start : start + _common_length(history, turns, start)]
        # A user may well say the same thing twice, and a blank fits nearly anything.
        sure = [turn for turn in same if turn.digest]
        if len(sure) > 1 or any(turn.role == "assistant" for turn in sure):
            yield match(len(same), same[-1])


def _digested(turn: StoredTurn) -> StoredTurn:
    if turn.message is None or turn.redacted:
        return turn
    return turn._replace(digest=short_digest(turn.message))


def _common_length(history: History, turns: list[StoredTurn], start: int) -> int:
    most = min(len(history), len(turns) - start)
    return next((n for n in range(most) if not _is_same(history, n, turns[start + n])), most)


def _is_same(history: History, index: int, turn: StoredTurn) -> bool:
    if turn.digest is not None or turn.message is None:
        return turn.digest == history.digests[index]
    return role_of(history.turns[index]) == turn.role and fits_blank(history.turns[index], turn.message)
