"""Measures what the context carries with no query: which facts it shows, and whether they are still true."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnfold.context import Context
from turnfold.evaluation.samples import Sample, Value
from turnfold.evaluation.wording import mentions, words
from turnfold.formats import role_of
from turnfold.memory.readback import split_facts
from turnfold.messages.text import plain_text
from turnfold.steps.facts import Fact

_QUOTE = re.compile(r"#(\d{1,10}) ([^:]{1,120}): (.*)")
_HEADING_OR_DATE = re.compile(r"\[.*\]|(\d{4}-\d\d-\d\d|undated):")


class Line(NamedTuple):
    """Text in the context."""

    turn: int | None  # that it quotes; None for a model's own words
    text: str
    replaced: bool = False


@dataclass(frozen=True)
class Carried:
    """`checks` says, for each case that a figure counts, whether it is a hit."""

    facts: Sequence[Fact]
    checks: dict[str, list[bool]]
    stale: Sequence[Value]
    wrongly_replaced: Sequence[Value]


def measure(sample: Sample, context: Context) -> Carried:
    summary, block, facts = split_facts(context.summary or "")
    texts = [plain_text(message) for message in context.messages]
    in_block = [Line(fact.seq or None, fact.text, fact.replaced_by is not None) for fact in facts]
    quoted = [*_lines(summary), *in_block]
    whole = [Line(seq, text) for seq, text in zip(context.report.seqs, texts, strict=True) if seq]

    preferences = [plain_text(sample.turns[seq - 1].message) for seq in sample.preferences]
    users = [turn.seq for turn in sample.turns if role_of(turn.message) == "user"]
    changes = list(_changes(sample.values))
    current = [value for value in sample.values if value.current]
    stale = [old for old, new in changes if _is_stale(old, new, quoted, whole)]
    wrong = [value for value in current if any(line.replaced for line in _holding(value, quoted))]
    filler = sample.filler
    checks = {
        "facts_from_filler": [] if filler is None else [fact.seq in filler for fact in facts],
        "user_turns_in_filler": [] if filler is None else [seq in filler for seq in users],
        "preferences_in_context": [any(said in text for text in texts) for said in preferences],
        "preferences_in_facts": [said in block for said in preferences],
        "stale_values": [old in stale for old, _ in changes],
        "stale_values_in_facts": [_is_stale(old, new, in_block, ()) for old, new in changes],
        "wrongly_replaced_values": [value in wrong for value in current],
    }
    return Carried(facts, checks, stale, wrong)


def _lines(summary: str) -> Iterator[Line]:
    for line in summary.split("\n"):
        if quote := _QUOTE.fullmatch(line):
            yield Line(int(quote[1]), quote[3], "(replaced" in quote[2])
        elif not _HEADING_OR_DATE.fullmatch(line):
            yield Line(None, line)


def _changes(values: Sequence[Value]) -> Iterator[tuple[Value, Value]]:
    """Each old value with its slot's newest, unless that is unlisted or is the old one again."""
    newest = {value.slot: value for value in sorted(values, key=lambda value: value.turn) if value.current}
    for old in values:
        if not old.current and (new := newest.get(old.slot)) and words(new.text) != words(old.text):
            yield old, new


def _holding(value: Value, lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.turn == value.turn and mentions(line.text, [value.text])]


def _is_stale(old: Value, new: Value, quoted: Sequence[Line], whole: Sequence[Line]) -> bool:
    if all(line.replaced for line in _holding(old, quoted)) or _holding(new, [*quoted, *whole]):
        return False
    return not any(line.turn is None and mentions(line.text, [new.text]) for line in quoted)
