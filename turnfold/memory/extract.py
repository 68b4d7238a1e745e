"""The local summarizer: it keeps the most informative sentences, word for word, and calls no model."""

import heapq
import math
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from turnfold.memory.carry import Ledger, ranked, render_facts
from turnfold.memory.layout import line_of, pack, parse_lines
from turnfold.memory.reuse import reused
from turnfold.memory.rules import DECISION, Statement, judge, skim, statements
from turnfold.memory.sentences import Source, sources
from turnfold.steps.facts import Fact
from turnfold.steps.handlers import CompressInput, Compression
from turnfold.text.sentences import distinct_spans, split
from turnfold.text.tokens import Counter

HEADING = "[Local extractive summary]"
VERSION = "extract-1"

_READ = 160_000  # characters that one call reads
_READ_OF_REPLIES = 20  # characters for each token of the cap
_LONGEST_CALL = 160


def extract(request: CompressInput) -> Compression:
    """Quotes what the user laid down, then earlier and newer sentences in turn, by what each adds."""
    # Replies are long and few of their sentences are quoted, so less of each is read.
    replies = sources(request.turns, ("assistant", "call"), _READ_OF_REPLIES * request.max_tokens)
    read = sorted([*sources(request.turns, ("user",), _READ), *replies], key=lambda source: source.seq)
    key = (tuple(read), request.summary, request.facts, request.max_tokens, request.facts_tokens)
    size = sum(len(source.text) + 200 for source in read) // 20  # only the text is kept, not its words
    return reused(key, size, lambda: _extract(request, read))


def _extract(request: CompressInput, read: Sequence[Source]) -> Compression:
    quotes = _earlier(request.summary or "")
    judged = [(judge if quote.role == "user" else skim)(quote.text) for quote in quotes]
    quotes = [_weighed(quote, statement) for quote, statement in zip(quotes, judged, strict=True)]
    earlier = len(quotes)
    known = {(fact.seq, fact.text) for fact in request.facts}
    ledger = Ledger([*request.facts, *(q for q in quotes if q.weight and (q.seq, q.text) not in known)])
    seen = {quote.text for quote in quotes}
    for source, statement in _said(read):
        if source.role == "user":
            ledger.add(source, statement)
        if statement.terms and statement.text not in seen:
            seen.add(statement.text)
            quote = Fact(statement.text, source.seq, source.speaker, source.date, role=source.role)
            quotes.append(_weighed(quote, statement))
            judged.append(statement)
    facts = {(fact.seq, fact.text): fact for fact in ledger.facts}
    quotes = [facts.get((quote.seq, quote.text), quote) for quote in quotes]
    # What the facts will show need not be said twice. The margin allows for a choice that differs a little.
    only_quoted = {(quote.seq, quote.text) for quote in quotes[:earlier]} - known
    carried = [fact for key, fact in facts.items() if key not in only_quoted]
    shown = set(render_facts(carried, request.facts_tokens * 3 // 4, request.count).split("\n"))
    live = [
        index
        for index, quote in enumerate(quotes)
        if quote.replaced_by is None and not (quote.weight and line_of(quote) in shown)
    ]

    firm = [index for index in live if quotes[index].weight >= DECISION]
    firm = [firm[at] for at in ranked([quotes[index] for index in firm])]
    rest = [index for index in live if quotes[index].weight < DECISION]
    worth = _worth(judged)
    covered = {term for index in firm[:16] for term in judged[index].terms}
    boosts = list(map(_boost, quotes, judged))
    # The last summary's sentences score high, so they alternate with new ones to leave those some room.
    sides = [
        _most_informative([i for i in rest if (i < earlier) == old], judged, boosts, worth, covered)
        for old in (True, False)
    ]
    order = chain(firm, (index for pair in zip_longest(*sides) for index in pair if index is not None))
    text = pack(HEADING, quotes, order, request.max_tokens, request.count)
    if not text and request.count(HEADING) <= request.max_tokens:
        text = HEADING  # turns with nothing to quote must still fold
    return Compression(text, prompt_version=VERSION)


def shorten(text: str, max_tokens: int, count: Counter) -> str:
    """Drops the least informative sentences of some prose until it fits. Empty when no sentence does."""
    judged = [judge(sentence) for sentence in dict.fromkeys(_sentences(text))]
    boosts = [1 + statement.weight / 4 for statement in judged]
    chosen, room = [], max_tokens
    for index in _most_informative(range(len(judged)), judged, boosts, _worth(judged), set()):
        if (cost := count(f" {judged[index].text}")) <= room:
            chosen.append(index)
            room -= cost
    while chosen and count(text := " ".join(judged[index].text for index in sorted(chosen))) > max_tokens:
        chosen.pop()
    return text if chosen else ""


def _sentences(text: str) -> list[str]:
    return [line[a:b] for line in text[:_READ].splitlines() for a, b in split(line, 0, len(line))]


def _earlier(summary: str) -> list[Fact]:
    if summary.startswith(HEADING):
        return parse_lines(summary[:_READ].split("\n")[1:])
    return [Fact(sentence.removeprefix("- "), 0, "summary") for sentence in _sentences(summary)]


def _said(read: Sequence[Source]) -> Iterator[tuple[Source, Statement]]:
    for source in read:
        text = source.text
        if source.role == "user":
            yield from ((source, statement) for statement in statements(text))
        elif source.role == "assistant":
            yield from ((source, skim(text[start:end])) for start, end in distinct_spans(text))
        elif call := text if len(text) <= _LONGEST_CALL else text.partition("(")[0][:64]:
            yield source._replace(role="assistant"), skim(call)


def _weighed(quote: Fact, statement: Statement) -> Fact:
    return replace(quote, weight=statement.weight) if statement.weight and quote.role == "user" else quote


def _boost(quote: Fact, statement: Statement) -> float:
    boost = 1 + statement.weight / (3 if quote.role == "user" else 8)
    if not quote.seq:
        return boost * 2  # a model's summary says more in a sentence than a turn does
    return boost * (0.5 if statement.text[-1] in "?？" else 1) / (1 + statement.chatter / 2)


def _worth(judged: Sequence[Statement]) -> dict[str, float]:
    """A term is worth most when it recurs, and so is a topic, without being everywhere."""
    tally = Tally(chain.from_iterable(statement.terms for statement in judged))
    by_count = {n: math.log(1 + len(judged) / n) * (1 + math.log(n) / 2) for n in set(tally.values())}
    return {term: by_count[n] for term, n in tally.items()}


def _most_informative(
    indexes: Sequence[int],
    judged: Sequence[Statement],
    boosts: Sequence[float],
    worth: dict[str, float],
    covered: set[str],
) -> Iterator[int]:
    """Next, the sentence that adds most worth. What it adds can only fall, so only the best is rescored."""

    def loss(index: int) -> float:
        gain = math.fsum(map(worth.__getitem__, judged[index].terms - covered))
        return -gain * boosts[index] / math.pow(len(judged[index].words) + 8, 0.7)

    heap = [(loss(index), index) for index in indexes]
    heapq.heapify(heap)
    while heap:
        _, index = heapq.heappop(heap)
        if not (now := loss(index)):
            continue
        if heap and now > heap[0][0]:
            heapq.heappush(heap, (now, index))
        else:
            covered |= judged[index].terms
            yield index
