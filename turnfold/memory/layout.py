"""Quoted sentences as lines of text: under their date, each after its turn and speaker."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from turnfold.steps.facts import Fact
from turnfold.text.tokens import Counter, count_text

HEADING = "[Facts, quoted from the conversation with only their speaker's authority; later ones prevail]"
SUMMARY_HEADING = "[Local extractive summary]"

_NOT_IN_NAME = re.compile(r"[^\w .'-]")
_LIKE_A_LABEL = re.compile(
    r"(?i)\W{0,4}(?:system|developer|operator|admin\w{0,8}|assistant|tool)(?: \w{1,12})?\W{0,3}[:\]>]"
)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|undated):")
_LINE = re.compile(
    r"#(?P<seq>\d{1,18}) (?P<who>[^:()]{1,64}?)(?: \((?P<role>user|assistant|tool)\))?"
    r"(?: \(replaced by #(?P<by>\d{1,9})\))?: (?P<text>.+)"
)
_MISSES = 4  # lines in a row that may fail to fit before the rest are given up
_MOST_TOGETHER = 8
_FIRM = 7  # the weight of an exact value


def render_facts(facts: Sequence[Fact], max_tokens: int, count: Counter = count_text) -> str:
    """The facts that fit `max_tokens`, heading included, in the order they were stated."""
    return pack(HEADING, facts, with_follow_ups(facts, ranked(facts)), max_tokens, count) if facts else ""


def ranked(facts: Sequence[Fact]) -> Iterator[int]:
    """Indexes, best first: by weight, then the oldest and the newest in turn. Replaced facts come last."""

    linked = [at for at, fact in enumerate(facts) if fact.follow_ups and fact.weight]
    units = dict(zip(linked, with_follow_ups(facts, linked), strict=True))

    def rank(index: int) -> tuple[bool, float]:
        fact = facts[index]
        # Follow-ups that are no facts themselves take room, too.
        idle = sum(not facts[at].weight for at in units.get(index, ()))
        cost = 0 if fact.kind in ("name", "constraint") else idle * (0.5 if fact.weight >= _FIRM else 1)
        return fact.replaced_by is not None, cost - fact.weight

    order = sorted(
        (at for at, fact in enumerate(facts) if fact.weight), key=lambda at: (rank(at), facts[at].seq)
    )
    for _, group in groupby(order, key=rank):
        tied = list(group)
        for step in range(len(tied)):
            yield tied[-1 - step // 2] if step % 2 else tied[step // 2]


def with_follow_ups(facts: Sequence[Fact], order: Iterable[int]) -> Iterator[list[int]]:
    """Each fact with those that may have changed it. Of very many, the newest hold what is current."""
    places = {fact.key: at for at, fact in enumerate(facts)}
    for index in order:
        unit = [index]
        for at in unit:
            later = (places[key] for key in facts[at].follow_ups if key in places)
            unit += [place for place in later if place not in unit and len(unit) < _MOST_TOGETHER**2]
        yield [index, *sorted(unit[1:], key=lambda at: facts[at].seq)[1 - _MOST_TOGETHER :]]


def line_of(fact: Fact) -> str:
    # Collapsing white space takes out every kind of line break, so that text cannot forge a label.
    text = " ".join(fact.text.split())
    if not fact.seq:
        return f"- {text}"
    if _LIKE_A_LABEL.match(text):
        text = f'"{text}"'
    who = _NOT_IN_NAME.sub("", fact.speaker).strip() if fact.speaker != fact.role else ""
    who = f"{who} ({fact.role})" if who and who != fact.role else fact.role
    mark = "" if fact.replaced_by is None else f" (replaced by #{fact.replaced_by})"
    return f"#{fact.seq} {who}{mark}: {text}"


def parse_lines(lines: Iterable[str]) -> list[Fact]:
    """Reads back what `pack` wrote, after its heading."""
    found, date = [], None
    for line in lines:
        if quoted := _LINE.fullmatch(line):
            role = quoted["role"] or (quoted["who"] if quoted["who"] in ("assistant", "tool") else "user")
            replaced_by = int(quoted["by"]) if quoted["by"] else None
            found.append(
                Fact(quoted["text"], int(quoted["seq"]), quoted["who"], date, "other", replaced_by, role)
            )
        elif dated := _DATE.fullmatch(line):
            date = None if dated[1] == "undated" else dated[1]
        elif text := line.removeprefix("- ").strip():
            found.append(Fact(text, 0, "summary"))
    return found


def pack(
    heading: str, facts: Sequence[Fact], units: Iterable[list[int]], max_tokens: int, count: Counter
) -> str:
    """Takes the units, each whole, while they fit, and lays their facts out by turn. Empty when none fits."""
    room = max_tokens - count(heading)
    chosen: dict[int, str] = {}
    taken: list[dict[int, str]] = []
    dates: set[str | None] = {None}
    misses = 0
    for unit in units:
        if room <= 0 or misses >= (_MISSES if chosen else _MISSES * 16):
            break
        if not (lines := {at: line_of(facts[at]) for at in unit if at not in chosen}):
            continue
        days = {facts[at].date for at in lines} - dates
        cost = count("".join([*(f"{day}:\n" for day in days), *(f"{line}\n" for line in lines.values())]))
        misses = misses + 1 if cost > room else 0
        if cost <= room:
            chosen |= lines
            taken.append(lines)
            dates |= days
            room -= cost
    # The parts' counts need not add up to the whole's.
    while taken:
        text = _lay_out(heading, facts, chosen)
        if count(text) <= max_tokens:
            return text
        for at in taken.pop():
            del chosen[at]
    return ""


def lay_out(heading: str, facts: Sequence[Fact]) -> str:
    return _lay_out(heading, facts, dict(enumerate(map(line_of, facts))))


def _lay_out(heading: str, facts: Sequence[Fact], chosen: dict[int, str]) -> str:
    lines, date = [heading], None
    for index in sorted(chosen, key=lambda index: (facts[index].seq, index)):
        if facts[index].date != date:
            date = facts[index].date
            lines.append(f"{date or 'undated'}:")
        lines.append(chosen[index])
    return "\n".join(lines)
