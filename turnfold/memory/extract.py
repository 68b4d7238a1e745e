"""The local summarizer: it keeps the most informative sentences, word for word, and calls no model."""

import heapq
import math
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from turnfold.memory.carry import Memory, Remembered, remember
from turnfold.memory.layout import (
    SUMMARY_HEADING,
    line_of,
    pack,
    parse_lines,
    ranked,
    render_facts,
    with_follow_ups,
)
from turnfold.memory.quotes import plain_quotes
from turnfold.memory.replacement import Glance, Subject, may_bear_on, may_change
from turnfold.memory.sources import within
from turnfold.memory.statements import LIKELY, Statement, judge
from turnfold.memory.withdrawal import is_withdrawn
from turnfold.memory.words import WordList, plain_words, terms_of
from turnfold.steps.facts import Fact
from turnfold.steps.handlers import CompressInput, Compression
from turnfold.text.sentences import split
from turnfold.text.tokens import Counter

VERSION = "extract-2"

_READ = 160_000  # characters of a summary that one call reads
_READ_OF_REPLIES = 12  # characters for each token of the cap
_LONGEST_CALL = 160
# The weights from which a fact that its own block has no room for comes first here.
_FIRM, _FIRM_CONSTRAINT = 6, 4.5
_SMALL_TALK = 0.9  # the odds from which a sentence is not worth a line
_MOST_LATER = 64  # statements that a sentence is checked against
_ANSWER_FORM = WordList("answer_form")


class _Sentence(NamedTuple):
    quote: Fact
    terms: frozenset[str]
    appeal: float  # for each unit of worth that its terms add


def extract(request: CompressInput) -> Compression:
    """Quotes firm facts that found no room, then earlier and newer sentences in turn, by what each adds."""
    remembered = remember(
        Memory(request.facts, request.notes), request.turns, keep_secrets=request.keep_secrets
    )
    facts = remembered.memory.facts
    shown = set(render_facts(facts, request.facts_tokens, request.count).split("\n"))
    spare = [fact for fact in facts if fact.replaced_by is None and line_of(fact) not in shown]
    light = {fact.key for fact in spare if not _is_firm(fact) and not fact.follow_ups}
    taken = {" ".join(fact.text.split()) for fact in facts if fact.key not in light}
    earlier = _new(_earlier(request.summary or ""), taken, remembered)
    newer = _new(_said(remembered, request.max_tokens), taken, remembered)
    sentences = earlier + newer
    worth, covered = _worth(sentences), set[str]()
    # The last summary's sentences score high, so they alternate with new ones to leave those some room.
    sides = [
        _most_informative(indexes, sentences, worth, covered)
        for indexes in (range(len(earlier)), range(len(earlier), len(sentences)))
    ]
    alternating = (index for pair in zip_longest(*sides) for index in pair if index is not None)
    later = [
        (source.seq, source.date, Subject(each)) for source, each in remembered.reading.stated[-_MOST_LATER:]
    ]
    later = [each for each in later if each[2].may_change_something]
    units = chain(
        with_follow_ups(spare, (at for at in ranked(spare) if _is_firm(spare[at]))),
        ([len(spare) + at] for at in alternating if not _is_outdated(sentences[at].quote, later)),
    )
    text = pack(
        SUMMARY_HEADING,
        [*spare, *(each.quote for each in sentences)],
        units,
        request.max_tokens,
        request.count,
    )
    if not text and request.count(SUMMARY_HEADING) <= request.max_tokens:
        text = SUMMARY_HEADING  # turns with nothing to quote must still fold
    return Compression(text, prompt_version=VERSION)


def shorten(text: str, max_tokens: int, count: Counter) -> str:
    """Drops the least informative sentences of some prose until it fits. Empty when no sentence does."""
    sentences = [_plain(Fact(sentence, 0, "summary")) for sentence in dict.fromkeys(_sentences(text))]
    chosen, room = [], max_tokens
    for index in _most_informative(range(len(sentences)), sentences, _worth(sentences), set()):
        if (cost := count(f" {sentences[index].quote.text}")) <= room:
            chosen.append(index)
            room -= cost
    while chosen and count(text := " ".join(sentences[at].quote.text for at in sorted(chosen))) > max_tokens:
        chosen.pop()
    return text if chosen else ""


def _is_firm(fact: Fact) -> bool:
    return fact.weight >= (_FIRM_CONSTRAINT if fact.kind == "constraint" else _FIRM)


def _sentences(text: str) -> list[str]:
    return [line[a:b] for line in text[:_READ].splitlines() for a, b in split(line, 0, len(line))]


def _earlier(summary: str) -> Iterator[_Sentence]:
    if not summary.startswith(SUMMARY_HEADING):
        yield from (_plain(Fact(text.removeprefix("- "), 0, "summary")) for text in _sentences(summary))
        return
    for quote in parse_lines(summary[:_READ].split("\n")[1:]):
        yield _judged(quote, judge(quote.text)) if quote.role == "user" and quote.seq else _plain(quote)


def _said(remembered: Remembered, max_tokens: int) -> Iterator[_Sentence]:
    for source, statement in remembered.reading.stated:
        if _is_quotable(statement):
            yield _judged(Fact(statement.text, source.seq, source.speaker, source.date), statement)
    # Replies are long and few of their sentences are quoted, so less of each is read.
    replies = [source for source in remembered.reading.others if source.role != "tool"]
    for seq, role, speaker, date, text in within(replies, _READ_OF_REPLIES * max_tokens):
        call = text if len(text) <= _LONGEST_CALL else text.partition("(")[0][:64]
        for quote in plain_quotes(text) if role == "assistant" else [call]:
            yield _plain(Fact(quote, seq, speaker, date, role="assistant"))


def _is_quotable(statement: Statement) -> bool:
    """Out of its turn, an order for one task would read as a rule, and someone else's words as the user's."""
    if statement.weight:
        return True
    is_order = statement.verdict.kind in ("request", "rule") and statement.text[-1] not in "?？"
    if is_order and _ANSWER_FORM.is_in(statement.text, statement.words):
        return False
    return (
        not statement.framed and statement.odds("forget") <= LIKELY and statement.odds("chat") < _SMALL_TALK
    )


def _new(sentences: Iterator[_Sentence], taken: set[str], remembered: Remembered) -> list[_Sentence]:
    found = []
    for each in sentences:
        text = " ".join(each.quote.text.split())
        if (
            each.terms
            and text not in taken
            and not is_withdrawn(each.quote.seq, text, each.terms, remembered.withdrawn)
        ):
            taken.add(text)
            found.append(each)
    return found


def _is_outdated(quote: Fact, later: Sequence[tuple[int, str | None, Subject]]) -> bool:
    glance = Glance(quote.text)
    after = [
        (seq, date, new)
        for seq, date, new in later
        if 0 < quote.seq < seq and may_bear_on(new, glance, seq - quote.seq)
    ]
    if not after:
        return False
    old = Subject(judge(quote.text))
    if quote.role != "user":
        old.kind = "value"  # a reply repeats the user's values, in words that the judge was not fitted on
    return any(may_change(new, old, seq - quote.seq, same_day=date == quote.date) for seq, date, new in after)


def _judged(quote: Fact, statement: Statement) -> _Sentence:
    appeal = (1 + (statement.weight / 3) ** 2) * (
        1 - 0.9 * statement.odds("chat") - 0.5 * statement.odds("foreign")
    )
    return _Sentence(quote, statement.terms, appeal * _for_its_form(quote.text, statement.words))


def _plain(quote: Fact) -> _Sentence:
    words = plain_words(quote.text)
    # A model's summary says more in a sentence than a turn does.
    appeal = (
        (2 if any(map(str.isdigit, quote.text)) else 1)
        * (1 if quote.seq else 2)
        * (0.6 if "!" in quote.text else 1)
    )
    return _Sentence(quote, terms_of(words), appeal * _for_its_form(quote.text, words))


def _for_its_form(text: str, words: list[str]) -> float:
    return (0.5 if text.endswith(("?", "？")) else 1) / math.pow(len(words) + 8, 0.7)


def _worth(sentences: Sequence[_Sentence]) -> dict[str, float]:
    """A term is worth most when it recurs, and so is a topic, without being everywhere."""
    tally = Tally(chain.from_iterable(each.terms for each in sentences))
    by_count = {n: math.log(1 + len(sentences) / n) * (1 + math.log(n) / 2) for n in set(tally.values())}
    return {term: by_count[n] for term, n in tally.items()}


def _most_informative(
    indexes: Sequence[int], sentences: Sequence[_Sentence], worth: dict[str, float], covered: set[str]
) -> Iterator[int]:
    """Next, the sentence that adds most worth. What it adds can only fall, so only the best is rescored."""

    def loss(index: int) -> float:
        return -math.fsum(map(worth.__getitem__, sentences[index].terms - covered)) * sentences[index].appeal

    heap = [(loss(index), index) for index in indexes]
    heapq.heapify(heap)
    while heap:
        _, index = heapq.heappop(heap)
        if not (now := loss(index)):
            continue
        if heap and now > heap[0][0]:
            heapq.heappush(heap, (now, index))
        else:
            covered |= sentences[index].terms
            yield index
