"""Carries facts from fold to fold, so that no model can drop or reword one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import NamedTuple

from turnfold.formats import role_of
from turnfold.memory.claims import MOST_CLAIMS, endorse, match_claim
from turnfold.memory.layout import pack
from turnfold.memory.replacement import find_replaced, may_replace
from turnfold.memory.rules import DETAIL, Statement, judge, statements
from turnfold.memory.sentences import Source, sources
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.steps.facts import Claim, Fact
from turnfold.text.tokens import Counter, count_text

HEADING = "[Facts, quoted by turn; later ones take precedence]"

_READ = 200_000  # characters that one call reads
_MOST_PER_TURN = 24  # so that one pasted document cannot fill the history
_MOST_COMPARISONS = 50_000
_LABEL_TOKENS = 6


class Remembered(NamedTuple):
    carried: tuple[Fact, ...]  # the working set, oldest first
    new: tuple[Fact, ...]  # found or newly replaced in these turns, whether carried or not


def remember(
    facts: Sequence[Fact], turns: Sequence[Turn], claims: Sequence[Claim], max_tokens: int
) -> Remembered:
    """Adds what `turns` state to `facts`, and keeps about twice as many as `max_tokens` can show."""
    ledger = Ledger(facts)
    said = _read(turns, with_assistant=bool(claims))
    hints: dict[int, int | None] = {}
    for claim in claims[:MOST_CLAIMS]:
        for index in match_claim(claim, said):
            if index not in hints:
                source, statement = said[index]
                said[index] = (source, endorse(statement, claim, source.role))
                hints[index] = claim.replaces
    for _, group in groupby(range(len(said)), key=lambda index: said[index][0].seq):
        indexes = [index for index in group if said[index][0].role == "user" or index in hints]
        for index in sorted(sorted(indexes, key=lambda index: -said[index][1].weight)[:_MOST_PER_TURN]):
            ledger.add(*said[index], hints.get(index))
    known = set(facts)
    return Remembered(
        _working_set(ledger.facts, max_tokens), tuple(fact for fact in ledger.facts if fact not in known)
    )


def render_facts(facts: Sequence[Fact], max_tokens: int, count: Counter = count_text) -> str:
    """The facts that fit `max_tokens`, heading included, in the order they were stated."""
    return pack(HEADING, facts, ranked(facts), max_tokens, count) if facts else ""


def ranked(facts: Sequence[Fact]) -> Iterator[int]:
    """Indexes, best first: by weight, then the oldest and the newest in turn. Replaced facts come last."""

    def rank(index: int) -> tuple[bool, int]:
        return facts[index].replaced_by is not None, -facts[index].weight

    order = sorted(range(len(facts)), key=lambda index: (rank(index), facts[index].seq))
    for _, group in groupby(order, key=rank):
        tied = list(group)
        for step in range(len(tied)):
            yield tied[-1 - step // 2] if step % 2 else tied[step // 2]


class Ledger:
    """Facts in the order they were stated, where each new one may replace an earlier one."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self.facts = list(facts)
        self._judged: dict[int, Statement] = {}
        self._seen = {(fact.seq, fact.text) for fact in facts}
        self._current = {(f.speaker, f.text) for f in facts if f.replaced_by is None}
        self._comparisons = 0

    def add(self, source: Source, statement: Statement, hint: int | None = None) -> None:
        text, kind, weight = statement.text, statement.kind, statement.weight
        if (source.seq, text) in self._seen or (source.speaker, text) in self._current:
            return
        for index in self._replaced(source, statement, hint) if hint or may_replace(statement) else ():
            old = self.facts[index]
            self.facts[index] = replace(old, replaced_by=source.seq)
            self._current.discard((old.speaker, old.text))
            kind, weight = old.kind, max(weight, old.weight, DETAIL if source.role == "user" else 1)
        if weight:
            self._judged[len(self.facts)] = statement
            self._seen.add((source.seq, text))
            self._current.add((source.speaker, text))
            self.facts.append(
                Fact(text, source.seq, source.speaker, source.date, kind, None, source.role, weight)
            )

    def _replaced(self, source: Source, statement: Statement, hint: int | None) -> list[int]:
        self._comparisons += len(self.facts)
        if self._comparisons > _MOST_COMPARISONS:
            return []
        # People replace only their own facts, and the assistant never the user's.
        own = [
            index
            for index, fact in enumerate(self.facts)
            if fact.replaced_by is None
            and fact.seq < source.seq
            and (fact.role, fact.speaker) == (source.role, source.speaker)
        ]
        for index in own:
            if index not in self._judged:
                self._judged[index] = judge(self.facts[index].text)
        hinted = [at for at, index in enumerate(own) if self.facts[index].seq == hint]
        found = find_replaced(statement, [self._judged[index] for index in own], hinted)
        return [own[at] for at in found]


def _read(turns: Sequence[Turn], with_assistant: bool) -> list[tuple[Source, Statement]]:
    by_seq = {turn.seq: turn for turn in turns}

    @cache  # a turn may have any number of passages
    def asked_before(seq: int) -> str:
        before = by_seq.get(seq - 1)
        return plain_text(before.message) if before and role_of(before.message) == "assistant" else ""

    said = []
    for source in sources(
        list(by_seq.values()), ("user", "assistant") if with_assistant else ("user",), _READ
    ):
        asked = asked_before(source.seq) if len(source.text) <= 40 else ""
        said += [(source, statement) for statement in statements(source.text, asked)]
    return said


def _working_set(facts: list[Fact], max_tokens: int) -> tuple[Fact, ...]:
    room, kept = 2 * max_tokens, []
    for index in ranked(facts):
        # An estimate is enough here: `render_facts` does the exact count.
        cost = len(facts[index].text.encode("utf-8", "replace")) // 4 + _LABEL_TOKENS
        if cost <= room:
            room -= cost
            kept.append(index)
    return tuple(facts[index] for index in sorted(kept, key=lambda index: (facts[index].seq, index)))
