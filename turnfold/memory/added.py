"""Facts that `remember` has added. No summary holds them: a read puts them after the quoted ones."""

from collections.abc import Sequence

from turnfold.memory.replacement import Subject, replaces
from turnfold.memory.statements import NAME, judge
from turnfold.memory.withdrawal import holds
from turnfold.memory.words import terms_in
from turnfold.steps.corrections import Added
from turnfold.steps.facts import Fact, Retired, Withdrawal
from turnfold.text.tokens import Counter

# The SQL function `added_facts` writes the same block.
HEADING = "[Facts added on request, with only a user's authority; later statements prevail]"
KIND = "added"
MOST_TOKENS = 1000


def as_fact(added: Added) -> Fact:
    return Fact(added.text, added.seq, "user", added.date, KIND, None, "user", NAME)


def line_of(added: Added) -> str:
    return f'- {added.date}, after #{added.seq}: "{added.text}"'


def render(added: Sequence[Added]) -> str:
    return "\n".join([HEADING, *map(line_of, added)]) if added else ""


def render_within(added: Sequence[Added], max_tokens: int, count: Counter) -> str:
    """The newest are taken first."""
    room, kept = max_tokens - count(f"\n{HEADING}"), []
    for each in reversed(added):
        if (cost := count(f"\n{line_of(each)}")) <= room:
            room -= cost
            kept.append(each)
    return render(kept[::-1])


def retirement_of(added: Added, retired: Sequence[Retired]) -> Retired | None:
    """A text that was added again since then stands again."""
    return next((each for each in retired if each.id == added.id and each.seq > added.seq), None)


def standing(added: Sequence[Added], retired: Sequence[Retired]) -> list[Added]:
    return [each for each in added if not retirement_of(each, retired)]


def retire(
    added: Sequence[Added],
    retired: Sequence[Retired],
    facts: Sequence[Fact],
    withdrawals: Sequence[Withdrawal],
) -> tuple[Retired, ...]:
    """Those that the user has since replaced or withdrawn, with the `retired` that are still needed."""
    if not added:
        return ()
    changes = [(fact.seq, Subject(judge(fact.text))) for fact in facts if fact.role == "user"]
    changes = [(seq, new) for seq, new in changes if new.may_change_something]
    found = []
    for each in added:
        old, terms = Subject(judge(each.text)), terms_in(each.text)
        ends = [
            *(
                Retired(each.id, asked.seq, True)
                for asked in withdrawals
                if asked.seq > each.seq and holds(asked, each.text, terms)
            ),
            *(Retired(each.id, seq, False) for seq, new in changes if seq > each.seq and replaces(new, old)),
        ]
        if end := retirement_of(each, retired) or min(ends, default=None):
            found.append(end)
    return tuple(found)
