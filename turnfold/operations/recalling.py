"""The reads that take a query: a context with recalled turns, and search."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from functools import partial
from typing import Literal, NamedTuple

from turnfold.assembly.assemble import Draft
from turnfold.assembly.division import Division, counting_rate
from turnfold.context import FromElsewhere
from turnfold.encoders.configured import ClientEncoder
from turnfold.errors import EncoderUnavailable
from turnfold.formats import FORMATS
from turnfold.messages.checks import MAX_SEQ
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.policy.view import View
from turnfold.recall.meaning import ends
from turnfold.recall.outline import day_number
from turnfold.recall.packing import Candidate, Quoting, choose
from turnfold.recall.query import Query, parse
from turnfold.recall.quoting import FRAME_TOKENS
from turnfold.storage import finding
from turnfold.storage.others import Others
from turnfold.storage.statement import Program, Work
from turnfold.storage.vectors import Probe

_ROOMY = 8000  # tokens; with this much to spare, recall asks nothing to give way

Fitter = Callable[[Division | None], Program[None]]


class Matching(NamedTuple):
    by: Literal["words", "words and meaning"] | None = None
    note: str | None = None
    elsewhere: Sequence[FromElsewhere] = ()


def recall_again(id: str, draft: Draft) -> Program[bool]:
    """In a tool exchange with thinking, repeats what its first request recalled. False if it cannot."""
    if (earlier := draft.recalled_before) is None or draft.is_over_budget:
        return False
    chosen = [Candidate(seq, 0, 0, is_part=seq in earlier.parts) for seq in earlier.seqs]
    # The cap held for the first request, and this one may not differ.
    room = draft.recall_room(MAX_SEQ)
    recalled = yield from finding.quote_turns(id, chosen, room, _quoting(draft, earlier.today), earlier.parts)
    if recalled:
        draft.add_recalled(recalled)
    return bool(recalled) or not chosen


def recall(
    id: str,
    text: str,
    draft: Draft,
    cap: int | None,
    encoder: ClientEncoder | None,
    fit: Fitter,
    through: int = MAX_SEQ,
    others: Others | None = None,
) -> Program[Matching]:
    """Fits the draft to its budget, with the earlier turns that bear on `text`, up to `through`."""
    today = _day_asked(draft.view, text)
    query = parse(text, today, is_message=True)
    is_whole = not (draft.stored.start_after or draft.stored.changes or draft.is_over_budget or others)
    recent, most = ([], 0) if is_whole or not query.keys else draft.at_stake(cap)
    if most <= FRAME_TOKENS:
        yield from _fit_alone(draft, fit)
        return Matching()

    is_tight = draft.may_give_way and draft.recall_room(cap) < min(most, _ROOMY)
    probe, problem = yield from _probe(encoder, query)
    rate, room = counting_rate(draft.view, draft.count), most if is_tight else draft.recall_room(cap)
    recent = recent if is_tight else []
    through = min(through, _last_recallable(draft, recent))
    ranked = yield from finding.rank(id, query, int(room / rate), probe, recent, through, others)
    yield from fit(draft.divide(ranked.candidates, most) if is_tight else None)

    room, present = draft.recall_room(cap), draft.whole_seqs
    chosen = choose((each for each in ranked.candidates if each.seq not in present), room / rate)
    quoting = _quoting(draft, day_number(today))
    elsewhere = []
    if recalled := (yield from finding.quote_turns(id, chosen, room, quoting, query, others)):
        if draft.add_recalled(recalled) and others:
            elsewhere = [
                FromElsewhere(
                    *others.origin(number)[:2], "part of a turn" if number in recalled.parts else "turn"
                )
                for number in recalled.seqs
                if number < 0
            ]
    elif draft.undivide():
        yield from _fit_alone(draft, fit)
    return Matching("words and meaning" if ranked.by_meaning else "words", problem or ranked.note, elsewhere)


def search(
    id: str, text: str, limit: int, encoder: ClientEncoder | None, others: Others | None = None
) -> Program[list[Turn]]:
    query = parse(text)
    probe, _ = yield from _probe(encoder if limit and any(map(str.isalnum, query.text)) else None, query)
    return (yield from finding.search(id, query, limit, probe, others))


def _last_recallable(draft: Draft, at_stake: Sequence[Turn]) -> int:
    """A user's conversations are indexed to their end, where the query would match itself best."""
    staying = draft.whole_seqs.difference(turn.seq for turn in at_stake)
    seq = draft.view.last_seq
    while seq in staying:
        seq -= 1
    return seq


def _fit_alone(draft: Draft, fit: Fitter) -> Program[None]:
    """With nothing to recall, a division serves only to keep the newest exchange."""
    return fit(draft.divide((), 0) if draft.is_over_budget else None)


def _probe(encoder: ClientEncoder | None, query: Query) -> Program[tuple[Probe | None, str | None]]:
    """Or why there is none, although an encoder is set."""
    if encoder is None:
        return None, None
    [(found,)] = yield Work(partial(_encode, encoder, query))
    return (found, None) if isinstance(found, Probe) else (None, found)


def _encode(encoder: ClientEncoder, query: Query) -> Probe | str:
    try:
        loaded = encoder.get()
        return Probe(loaded.name, loaded.query(ends(query.given)))
    except EncoderUnavailable as error:
        return f"The encoder is unavailable: {error}"


def _quoting(draft: Draft, today: int) -> Quoting:
    summary = draft.view.summary
    return Quoting(today, draft.count, FORMATS[summary.format], summary.withdrawals)


def _day_asked(view: View, text: str) -> date:
    """That of the newest user turn if it is the query; otherwise today, in that turn's time zone."""
    newest = next((turn for turn in reversed(view.turns) if turn.seq == view.newest_user), None)
    if newest is None or newest.created_at is None:
        return datetime.now(UTC).date()
    if plain_text(newest.message).strip() == text.strip():
        return newest.created_at.date()
    return datetime.now(newest.created_at.tzinfo or UTC).date()
