"""Takes what `forget` has withdrawn out of facts, a summary's text, and the turns that a step is given."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from turnfold.formats import role_of
from turnfold.memory.digests import digests_of, repeats, shared_terms
from turnfold.memory.layout import SUMMARY_HEADING, lay_out, parse_lines
from turnfold.memory.people import people_among, people_in
from turnfold.memory.statements import MINOR, judge
from turnfold.memory.withdrawal import ALL_WITHDRAWN, CLAUSE_START, topic_of, without_forgotten
from turnfold.memory.words import terms_in
from turnfold.messages.turn import Turn
from turnfold.steps.corrections import Forgotten, local_id
from turnfold.steps.facts import Fact, Withdrawal
from turnfold.text.sentences import split

# The turn may still be among the recent ones when its fact is forgotten, so replies can go on repeating it.
_ECHO_TURNS = 20
_ASKED = re.compile(r"^\[Asked: ")
_NAME_OR_VALUE = re.compile(r"(?<![\w-])(?=[A-ZÀ-ÞА-Я]|[\w-]{0,40}\d)[\w-]+")
_STRUCTURE = frozenset(
    ["role", "type", "name", "id", "tool_call_id", "tool_use_id", "call_id", "toolUseId", "toolCallId"]
)
_LONGEST_WORD = 2000  # a longer string with no space is encoded media


def describe(text: str, others: Iterable[str]) -> tuple[str, ...]:
    """The digests by which to tell a fact from the `others`. Those that only restate it go with it."""
    terms = topic_of(_ASKED.sub("", text))
    staying = set[str]()
    for other in others:
        own = terms_in(other)
        if terms <= own and not people_among(terms).isdisjoint(people_in(other, own)):
            continue
        staying |= own
    capitalized = [word for word in text.split()[1:] if word.istitle()] if judge(text).kind == "name" else []
    return digests_of(terms, staying, terms_in(" ".join(capitalized)))


def bearing_on(seq: int, role: str, forgotten: Sequence[Forgotten]) -> list[Forgotten]:
    return [each for each in forgotten if seq <= each.through + _ECHO_TURNS * (role != "user")]


def text_without(seq: int | None, text: str, forgotten: Sequence[Forgotten]) -> str:
    return without_forgotten(seq, text, [each.withdrawal for each in forgotten])


def fact_without(fact: Fact, forgotten: Sequence[Forgotten]) -> Fact | None:
    """The fact itself, what it says besides, or None."""
    if not (forgotten := bearing_on(fact.seq, fact.role, forgotten)):
        return fact
    if local_id(fact.seq, fact.text) in (each.id for each in forgotten):
        return None
    # Its being next to a forgotten fact is no reason for a fact of the user's to go.
    seq = None if fact.role == "user" else fact.seq
    text = without_forgotten(seq, fact.text, [each.withdrawal for each in forgotten])
    if text == fact.text:
        return fact
    if fact.role != "user" or not text or _ASKED.match(fact.text):
        return None
    rest = judge(text)
    is_a_fact = rest.weight > MINOR or rest.is_protected
    if not is_a_fact or local_id(fact.seq, text) in (each.id for each in forgotten):
        return None
    return replace(fact, text=text, kind=rest.kind, weight=rest.weight)


def facts_without(facts: Iterable[Fact], forgotten: Sequence[Forgotten]) -> tuple[Fact, ...]:
    kept = (fact_without(fact, forgotten) for fact in facts)
    return tuple({fact.key: fact for fact in kept if fact}.values())


def summary_without(text: str, forgotten: Sequence[Forgotten]) -> str:
    """Never empty, unless `text` is."""
    if not forgotten:
        return text
    if text.startswith(SUMMARY_HEADING):
        quotes = parse_lines(text.split("\n")[1:])
        kept = [left for quote in quotes if (left := _quote_without(quote, forgotten))]
        return text if kept == quotes else lay_out(SUMMARY_HEADING, kept)
    return _prose_without(text, forgotten) or (text and ALL_WITHDRAWN)


def _quote_without(quote: Fact, forgotten: Sequence[Forgotten]) -> Fact | None:
    if quote.seq:
        return fact_without(quote, forgotten)
    text = _prose_without(quote.text, forgotten)
    return replace(quote, text=text) if text else None


def _prose_without(text: str, forgotten: Sequence[Forgotten]) -> str:
    for withdrawal in (each.withdrawal for each in forgotten):
        if shared_terms(withdrawal, terms_in(text)):
            text = "\n".join(_masked(line, withdrawal) for line in text.split("\n"))
            text = without_forgotten(0, text, [withdrawal])
    return text


def _masked(line: str, withdrawal: Withdrawal) -> str:
    """A clause that has only a name or a value of the fact loses just that, as in "Ada plans a trip"."""

    def mask(word: re.Match[str]) -> str:
        return "…" if shared_terms(withdrawal, terms_in(word[0])) else word[0]

    for start, end in reversed(list(split(line, 0, len(line)))):
        clauses = CLAUSE_START.split(line[start:end])
        for at, clause in enumerate(clauses):
            if repeats(withdrawal, 0, clause, terms_in(clause)):
                masked = _NAME_OR_VALUE.sub(mask, clause)
                clauses[at] = clause if repeats(withdrawal, 0, masked, terms_in(masked)) else masked
        line = "".join([line[:start], *clauses, line[end:]])
    return line


def turns_without(turns: Sequence[Turn], forgotten: Sequence[Forgotten]) -> tuple[Turn, ...]:
    if not forgotten:
        return tuple(turns)
    return tuple(
        replace(turn, message=_value_without(turn.seq, turn.message, bearing))
        if (bearing := bearing_on(turn.seq, role_of(turn.message), forgotten))
        else turn
        for turn in turns
    )


def _value_without(seq: int, value: Any, forgotten: Sequence[Forgotten]) -> Any:
    """Every string is read, since a step may take text from any field of any format."""
    if isinstance(value, dict):
        return {
            name: each
            if name in _STRUCTURE and isinstance(each, str)
            else _value_without(seq, each, forgotten)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [_value_without(seq, each, forgotten) for each in value]
    if type(value) is int:
        return value if text_without(seq, str(value), forgotten) else None
    if not isinstance(value, str) or (len(value) > _LONGEST_WORD and value.isascii() and " " not in value):
        return value
    return text_without(seq, value, forgotten)
