"""Takes the facts back out of a summary message, for callers that store nothing else."""

import re
from dataclasses import replace

from turnfold.memory.carry import HEADING
from turnfold.memory.claims import assistant_weight
from turnfold.memory.layout import parse_lines
from turnfold.memory.rules import DETAIL, judge
from turnfold.steps.facts import Fact

_REPLACED = re.compile(r"^(#\d+ [^:]{1,80}?) \(replaced by #(\d{1,9})\):")
_TURN = re.compile(r"^#(\d{1,9}) ", re.MULTILINE)


def split_facts(body: str) -> tuple[str, str, list[Fact]]:
    """Returns the summary's text, the facts as they were shown, and the facts."""
    # Only a whole line is the heading: a quoted sentence may hold the same words.
    text, heading, shown = f"\n{body}".rpartition(f"\n{HEADING}\n")
    if not heading:
        return body, "", []
    facts = []
    date: list[str] = []
    for line in filter(str.strip, shown.split("\n")):
        mark = _REPLACED.match(line)
        parsed = parse_lines([*date, _REPLACED.sub(r"\1:", line)])
        if not parsed:
            date = [line]
            continue
        fact, statement = parsed[0], judge(parsed[0].text)
        # A model may have chosen this fact, so it stays even if the rules give it no weight.
        weight = statement.weight or DETAIL
        if fact.role != "user":
            weight = assistant_weight(statement)
        replaced_by = int(mark[2]) if mark else None
        facts.append(replace(fact, kind=statement.kind, weight=weight, replaced_by=replaced_by))
    inherited = {fact.replaced_by: fact.weight for fact in facts if fact.replaced_by}
    facts = [replace(fact, weight=max(fact.weight, inherited.get(fact.seq, 0))) for fact in facts]
    return text.strip(), f"{HEADING}\n{shown}", facts


def newest_quoted(body: str) -> int:
    """The last turn that the summary or its facts quote, or 0."""
    return max(map(int, _TURN.findall(body)), default=0)
