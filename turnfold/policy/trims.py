"""The built-in trims."""

from dataclasses import replace

from turnfold.formats import format_of
from turnfold.messages.groups import opening_replies
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.steps.handlers import TrimInput
from turnfold.text.tokens import Counter


def clear_tool_results(request: TrimInput) -> list[Turn]:
    """Clears old results, oldest first. The newest are only shortened, and only if nothing else can give."""
    current = _shortened(request.current, request.current_room, request.count)
    saved = sum(turn.tokens for turn in request.current) - sum(turn.tokens for turn in current)
    kept = []
    for group in request.groups:
        for turn in group:
            smaller = turn
            if request.excess is None or saved < request.excess:
                smaller = _cut_results(turn, 0, request.count)
            saved += turn.tokens - smaller.tokens
            kept.append(smaller)
    return [*kept, *current]


def drop_oldest(request: TrimInput) -> list[Turn]:
    groups, start, saved = request.groups, 0, 0
    while start < len(groups) and (request.excess is None or saved < request.excess):
        saved += sum(turn.tokens for turn in groups[start])
        start += 1
    start += opening_replies([*groups[start:], *filter(None, [request.current])], request.newest_user)
    return [turn for group in (*groups[start:], request.current) for turn in group]


def _shortened(turns: tuple[Turn, ...], room: int, count: Counter) -> list[Turn]:
    """Finds the longest share of each result with which the exchange fits."""
    if sum(turn.tokens for turn in turns) <= room:
        return list(turns)
    best = [_cut_results(turn, 0, count) for turn in turns]
    low, high = 0, max(room, 0) * 8
    while high - low > max(16, low // 20):
        middle = (low + high) // 2
        attempt = [_cut_results(turn, middle, count) for turn in turns]
        if sum(turn.tokens for turn in attempt) <= room:
            best, low = attempt, middle
        else:
            high = middle
    return best


def _cut_results(turn: Turn, characters: int, count: Counter) -> Turn:
    """Keeps the start and the end of each result, around a note that names the turn."""

    def cut(text: str) -> str:
        if characters == 0:
            return f"[Tool result cleared; the original is turn {turn.seq}.]"
        if len(text) <= characters:
            return text
        tail = characters // 3
        note = f"\n[Tool result shortened; the original is turn {turn.seq}.]\n"
        return text[: characters - tail] + note + text[len(text) - tail :]

    message = format_of(turn.message).with_results(turn.message, cut)
    if message is turn.message:
        return turn
    tokens = count_message(message, count)
    return replace(turn, message=message, tokens=tokens) if tokens < turn.tokens else turn
