"""Quoted sentences as lines of text: under their date, each after its turn and speaker."""

import re
from collections.abc import Iterable, Sequence

from turnfold.steps.facts import Fact
from turnfold.text.tokens import Counter

_NOT_IN_NAME = re.compile(r"[^\w .'-]")
_ROLE_WORD = re.compile(r"(?i)user|assistant|system|developer|tool")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|undated):")
_LINE = re.compile(r"#(\d{1,18}) ([^:()]{1,64}?)(?: \((user|assistant)\))?: (.+)")
_MISSES = 4  # lines in a row that may fail to fit before the rest are given up


def line_of(fact: Fact) -> str:
    # Collapsing white space takes out every kind of line break, so that text cannot forge a label.
    text = " ".join(fact.text.split())
    if not fact.seq:
        return f"- {text}"
    who = fact.speaker
    if who != fact.role:
        who = _NOT_IN_NAME.sub("", who).strip() or fact.role
        if who != fact.role and (fact.role != "user" or _ROLE_WORD.search(who)):
            who += f" ({fact.role})"
    mark = "" if fact.replaced_by is None else f" (replaced by #{fact.replaced_by})"
    return f"#{fact.seq} {who}{mark}: {text}"


def parse_lines(lines: Iterable[str]) -> list[Fact]:
    """Reads back what `pack` wrote, after its heading."""
    found, date = [], None
    for line in lines:
        if quoted := _LINE.fullmatch(line):
            role = quoted[3] or ("assistant" if quoted[2] == "assistant" else "user")
            found.append(Fact(quoted[4], int(quoted[1]), quoted[2], date, role=role))
        elif dated := _DATE.fullmatch(line):
            date = None if dated[1] == "undated" else dated[1]
        elif text := line.removeprefix("- ").strip():
            found.append(Fact(text, 0, "summary"))
    return found


def pack(heading: str, facts: Sequence[Fact], order: Iterable[int], max_tokens: int, count: Counter) -> str:
    """Takes `facts` in `order` while they fit, and lays them out by turn. Empty when none fits."""
    room = max_tokens - count(heading)
    chosen: dict[int, str] = {}
    dates: set[str | None] = {None}
    misses = 0
    for index in order:
        if room <= 0 or misses >= (_MISSES if chosen else _MISSES * 16):
            break
        line, date = line_of(facts[index]), facts[index].date
        cost = count(f"{line}\n" if date in dates else f"{date}:\n{line}\n")
        misses = misses + 1 if cost > room else 0
        if cost <= room:
            chosen[index] = line
            dates.add(date)
            room -= cost
    # The parts' counts need not add up to the whole's.
    while chosen:
        text = _lay_out(heading, facts, chosen)
        if count(text) <= max_tokens:
            return text
        chosen.popitem()
    return ""


def _lay_out(heading: str, facts: Sequence[Fact], chosen: dict[int, str]) -> str:
    lines, date = [heading], None
    for index in sorted(chosen, key=lambda index: (facts[index].seq, index)):
        if facts[index].date != date:
            date = facts[index].date
            lines.append(f"{date or 'undated'}:")
        lines.append(chosen[index])
    return "\n".join(lines)
