"""Takes the facts back out of a summary message, for callers that store nothing else."""

import re
from dataclasses import replace

from turnfold.memory.carry import QUESTION
from turnfold.memory.layout import HEADING, parse_lines
from turnfold.memory.replacement import Subject, may_change
from turnfold.memory.rulings import Rulings
from turnfold.memory.statements import EXACT, MINOR, Statement, judge
from turnfold.steps.facts import Fact

_RELEASE_1_HEADING = "[Facts, quoted by turn; later ones take precedence]"
_TURN = re.compile(r"^#(\d{1,9}) ", re.MULTILINE)


def split_facts(body: str) -> tuple[str, str, list[Fact]]:
    """Returns the summary's text, the facts as they were shown, and the facts."""
    # Only a whole line is the heading: a quoted sentence may hold the same words.
    for heading in (HEADING, _RELEASE_1_HEADING):
        text, found, shown = f"\n{body}".rpartition(f"\n{heading}\n")
        if found:
            return text.strip(), f"{heading}\n{shown}", _judged_again(parse_lines(shown.split("\n")))
    return body, "", []


def _judged_again(shown: list[Fact]) -> list[Fact]:
    subjects = [Subject(judge(fact.text)) for fact in shown]
    facts = [_weighed(fact, subject.statement) for fact, subject in zip(shown, subjects, strict=True)]
    inherited = {fact.replaced_by: fact.weight for fact in facts if fact.replaced_by}
    for at, (fact, old) in enumerate(zip(facts, subjects, strict=True)):
        follow_ups = tuple(
            later.key
            for later, new in zip(facts[at + 1 : at + 64], subjects[at + 1 : at + 64], strict=True)
            if fact.role == later.role == "user"
            and fact.speaker == later.speaker
            and later.seq > fact.seq
            and not fact.replaced_by
            and may_change(new, old, later.seq - fact.seq, same_day=later.date == fact.date)
        )
        facts[at] = replace(fact, weight=max(fact.weight, inherited.get(fact.seq, 0)), follow_ups=follow_ups)
    return facts


def _weighed(fact: Fact, statement: Statement) -> Fact:
    if fact.role == "user":
        # A model may have chosen this fact, so it stays even if the local judge gives it no weight.
        weight, kind = Rulings().weigh(fact.key, statement, model_judges=False)
        return replace(fact, kind=kind, weight=weight or MINOR)
    if fact.text.endswith(("?", "？")):
        return replace(fact, kind=QUESTION, weight=EXACT)
    if statement.is_exact:
        return replace(fact, kind="value", weight=EXACT if fact.role == "assistant" else MINOR)
    return replace(fact, weight=2)


def newest_quoted(body: str) -> int:
    """The last turn that the summary or its facts quote, or 0."""
    return max(map(int, _TURN.findall(body)), default=0)
