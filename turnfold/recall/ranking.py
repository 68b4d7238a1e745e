"""What each turn is worth to a query, and in which order they should get room."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import compress
from operator import or_

from turnfold.recall.columns import UNIT, weighted_sum
from turnfold.recall.outline import TOKENS
from turnfold.recall.packing import LEAST_PART_TOKENS, MAX_TURNS, Candidate
from turnfold.recall.relevance import LEAST_WORTH, brevity, least_worth, relevance
from turnfold.recall.shortlist import rarity
from turnfold.recall.signals import Signal, Signals
from turnfold.recall.weights import prior_tables, weights_for

_CHECKED = 10  # of the best matches, for how much of the query they hold
_MOST_RIVALS = 50  # however many turns are as good as the best, it is worth one in this many
_THRIFT = 0.9  # at 1, turns would go strictly by worth for each token, and a long answer would come too late
_CLUES = ("match", "passage", "speaker", "date")
_SHORT_DAY = 32  # turns, which are then likely to be about one thing
_FOR_A_PART = 0.02

# The fitted weights think little of long output, but an agent's answer is often in a tool's result. So the
# turns that hold most of the query, a code of it or its rarest word share this much, whatever they are.
_MOST_WORTH, _CODE_WORTH, _RARE_WORTH = 0.1, 0.6, 0.02
_MOST_OF_QUERY, _CODE_TURNS, _RARE_TURNS = 0.6, 24, 3
_BEST_WORTH, _CHEAP_TOKENS = 0.3, 200  # for the best match, if it is short and holds the whole query
_MOST_FIRST = 2  # if no more turns hold most of the query or its code, they go first


def candidates(signals: Signals, weights: Mapping[str, float] | None = None) -> list[Candidate]:
    """The turns that are worth recalling, best first."""
    query, postings, total = signals.query, signals.postings, signals.total
    whole = sum(rarity(postings[term].turns if term in postings else 0, total) for term in query.words)
    held = {place: _held(signals, place) for place in signals.seeds[:_CHECKED]}
    most = [place for place, weight in held.items() if weight >= _MOST_OF_QUERY * whole]
    coded = _holders(signals, [term for term in signals.words if term in query.codes], _CODE_TURNS)
    sureness = _sureness(signals, max(held.values(), default=0), whole)
    if not (sureness or coded):
        return []

    shares = _shares(signals, weights or weights_for(by_meaning=signals.similarity is not None))
    worths = {place: share * sureness for place, share in shares.items()}
    rare = _holders(signals, list(signals.words)[:1], _RARE_TURNS).union(signals.seeds[:1])
    short = brevity(query, postings)
    for places, worth in (
        (most, _MOST_WORTH),
        (coded, _CODE_WORTH),
        (rare, _RARE_WORTH * max(sureness, 0.25)),
    ):
        for place in places:
            worths[place] = max(worths.get(place, 0), worth * short / len(places))
            shares[place] = 1
    for place in signals.seeds[:1]:
        if TOKENS[signals.outline.sizes[place]] <= _CHEAP_TOKENS:
            worths[place] = max(worths[place], _BEST_WORTH * short * held[place] / whole)
    first = next((places for places in (coded, most) if 0 < len(places) <= _MOST_FIRST), ())

    found = []
    for place, worth in worths.items():
        if candidate := _candidate(signals, place, worth, shares[place], is_rare=place in rare):
            found.append((place in first, worth / candidate.tokens**_THRIFT, candidate))
    return [candidate for _, _, candidate in sorted(found, reverse=True)[: 2 * MAX_TURNS]]


def _candidate(
    signals: Signals, place: int, worth: float, share: float, *, is_rare: bool
) -> Candidate | None:
    outline, size = signals.outline, signals.outline.sizes[place]
    tokens, is_part = TOKENS[size] - 1, size > signals.largest
    if is_rare and tokens > 2 * signals.part_tokens:
        # A weak match in a long turn is worth its passage, but not the whole, or most of the room.
        is_part |= worth < least_worth(tokens) or (
            worth <= _RARE_WORTH and tokens > TOKENS[signals.largest] / 2
        )
    tokens = signals.part_tokens if is_part else tokens
    if (
        not size
        or worth < least_worth(tokens)
        or (is_part and (share < _FOR_A_PART or tokens < LEAST_PART_TOKENS))
    ):
        return None
    return Candidate(outline.seq(place), tokens, outline.days[place], worth, is_part)


def _sureness(signals: Signals, held: float, whole: float) -> float:
    if signals.speakers or any(signals.closeness):
        return 1
    return relevance(
        signals.query,
        signals.postings,
        strength=held / rarity(1, signals.total),
        coverage=held and held / whole,
        meaning=signals.similarity.sureness if signals.similarity else 0,
    )


def _held(signals: Signals, place: int) -> float:
    """The weight of the query's words in one turn. Unlike BM25, it takes no account of length."""
    held = 0.0
    for term, weight in signals.words.items():
        found = signals.postings[term].found
        at = bisect_left(found, 4 * (place + 1))
        held += weight * (at < len(found) and found[at] >> 2 == place + 1)
    return held


def _holders(signals: Signals, terms: Sequence[int], most_turns: int) -> set[int]:
    rare = (signals.postings[term] for term in terms if signals.postings[term].turns <= most_turns)
    return {(posting >> 2) - 1 for postings in rare for posting in postings.found}


def _shares(signals: Signals, weights: Mapping[str, float]) -> dict[int, float]:
    """By place: the chance that it is the turn with the answer, if there is one."""
    named, query = list(signals.columns()), signals.query
    columns = [(column, weights[name] * scale) for name, column, scale in named]
    tables = prior_tables(weights, query.asks_when, query.asks_assistant)
    for codes, (table, weight) in zip((signals.sizes, signals.outline.traits), tables, strict=True):
        columns.append((codes.translate(table), weight))
    scores = weighted_sum(columns)
    has_clue = reduce(or_, map(int.from_bytes, _clues(signals, named)), 0).to_bytes(len(scores))
    best = max(compress(scores, has_clue), default=0)
    least = best + UNIT * math.log(LEAST_WORTH)
    odds = {
        place: math.exp((score - best) / UNIT)
        for place, score in enumerate(scores)
        if score > least and has_clue[place]
    }
    total = min(sum(odds.values()), _MOST_RIVALS)
    return {place: each / total for place, each in odds.items()}


def _clues(signals: Signals, named: Sequence[Signal]) -> Iterator[bytes | bytearray]:
    """A turn that none of these columns marks stays out, however likely its kind is."""
    for name, column, _ in named:
        if name in _CLUES:
            yield column
        elif name == "day" and len(signals.days) > 1:
            yield b"".join(
                column[at:end] if end - at <= _SHORT_DAY else bytes(end - at) for at, end in signals.days
            )
    if signals.similarity:
        alike = bytearray(len(signals.outline))
        for place in signals.similarity.alike():
            alike[place] = 1
        yield alike
