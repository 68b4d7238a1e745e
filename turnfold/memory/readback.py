"""Takes the facts back out of a summary message, for callers that store nothing else."""

import re
from dataclasses import replace

from turnfold.memory.carry import HEADING
from turnfold.memory.facts import Fact
from turnfold.memory.layout import parse_lines
from turnfold.memory.rules import DETAIL, judge

_REPLACED = re.compile(r"^(#\d+ [^:]{1,80}?) \(replaced by #(\d{1,9})\):")


def split_facts(body: str) -> tuple[str, str, list[Fact]]:
    """Returns the summary's text, the facts as they were shown, and the facts."""
    text, heading, shown = body.rpartition(HEADING)
    if not heading:
        return body, "", []
    lines = [line for line in shown.split("\n") if line.strip()]
    facts = []
    date: list[str] = []
    for line in lines:
        mark = _REPLACED.match(line)
        parsed = parse_lines([*date, _REPLACED.sub(r"\1:", line)])
        if not parsed:
            date = [line]
            continue
        statement = judge(parsed[0].text)
        # It earned its place once, perhaps on a model's word, which the rules alone would not repeat.
        weight = statement.weight or DETAIL
        facts.append(
            replace(parsed[0], kind=statement.kind, weight=weight, replaced_by=int(mark[2]) if mark else None)
        )
    return text.rstrip(), heading + shown, facts
