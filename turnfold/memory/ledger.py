"""Facts in their order, where each statement may replace, follow up or withdraw earlier ones."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from turnfold.memory import withdrawal
from turnfold.memory.forgotten import fact_without
from turnfold.memory.quotes import GAP
from turnfold.memory.replacement import (
    JUST_BEFORE,
    Glance,
    Subject,
    could_replace,
    may_bear_on,
    may_change,
    replaces,
)
from turnfold.memory.sources import Source
from turnfold.memory.statements import MINOR, POSSIBLE, Statement, judge
from turnfold.memory.words import terms_in
from turnfold.steps.corrections import Forgotten
from turnfold.steps.facts import Fact, FactKey, Withdrawal

_MOST_COMPARISONS = 20_000
_GLANCES_PER_COMPARISON = 8
_MOST_FOLLOW_UPS = 4


class Ledger:
    def __init__(self, facts: Iterable[Fact], forgotten: Sequence[Forgotten] = ()) -> None:
        self._forgotten = forgotten
        self.facts = {fact.key: fact for fact in facts}
        self._subjects: dict[FactKey, Subject] = {}
        self._glances: dict[str, Glance] = {}
        self._passed: list[tuple[int, Subject]] = []  # statements that are no facts
        self._comparisons = 0

    def subject(self, fact: Fact) -> Subject:
        if (found := self._subjects.get(fact.key)) is None:
            found = self._subjects[fact.key] = Subject(judge(fact.text))
        return found

    def put(self, fact: Fact) -> None:
        self.facts[fact.key] = fact

    def add(
        self, source: Source, statement: Statement, weight: float, kind: str, hint: int | None = None
    ) -> None:
        """`hint` is the turn of a fact that a model says this replaces."""
        if self._is_a_doubtful_name(source, statement):
            text = f"{statement.preamble}{GAP}{statement.text}"
            statement, weight, kind = replace(statement, text=text, framed=True), MINOR, "other"
        new, key = Subject(statement), (source.seq, statement.text)
        if key in self.facts:
            return
        earlier: list[Fact] = []
        if (weight or hint or new.may_change_something) and self._comparisons <= _MOST_COMPARISONS:
            earlier = self._current(source)
            self._comparisons += len(self.facts) // _GLANCES_PER_COMPARISON
        repeated = next((fact for fact in earlier if fact.text == statement.text), None)
        if repeated and not repeated.follow_ups and fact_without(repeated, self._forgotten) is repeated:
            return
        is_needed = False
        if earlier and not statement.framed:
            earlier = [old for old in earlier if old.seq == hint or self._may_bear_on(new, source.seq, old)]
            self._comparisons += len(earlier)
            replaced = self._replaced(new, source.seq, earlier, hint)
            for old in earlier:
                if old in replaced:
                    self.put(replace(old, replaced_by=source.seq, follow_ups=()))
                    weight, kind = max(weight, old.weight, MINOR * bool(old.weight)), old.kind
                elif self._may_change(new, source, old) or (
                    old.seq == hint and could_replace(new, self.subject(old))
                ):
                    self.put(replace(old, follow_ups=(*old.follow_ups, key)[-_MOST_FOLLOW_UPS:]))
                else:
                    continue
                is_needed = True
        if weight or is_needed:
            self._subjects[key] = new
            self.put(
                Fact(statement.text, source.seq, source.speaker, source.date, kind, None, "user", weight)
            )
        else:
            self._passed.append((source.seq, new))

    def _is_a_doubtful_name(self, source: Source, statement: Statement) -> bool:
        """People seldom change their name in the middle of a turn, without a word about it."""
        if statement.odds("name") < POSSIBLE or not statement.preamble or statement.framed:
            return False
        if self._comparisons > _MOST_COMPARISONS:
            return False
        is_said = Subject(statement).doubts or Subject(judge(statement.preamble)).doubts
        return not is_said and any(fact.kind == "name" for fact in self._current(source))

    def _current(self, source: Source) -> list[Fact]:
        """People change only their own facts."""
        return [
            fact
            for fact in self.facts.values()
            if fact.replaced_by is None
            and fact.seq < source.seq
            and (fact.role, fact.speaker) == ("user", source.speaker)
        ]

    def _may_bear_on(self, new: Subject, seq: int, old: Fact) -> bool:
        if not (new.may_change_something or new.kind == "name"):
            return False
        if (glance := self._glances.get(old.text)) is None:
            glance = self._glances[old.text] = Glance(old.text)
        return may_bear_on(new, glance, seq - old.seq)

    def _may_change(self, new: Subject, source: Source, old: Fact) -> bool:
        return (new.may_change_something or new.kind == "name") and may_change(
            new, self.subject(old), source.seq - old.seq, same_day=old.date == source.date
        )

    def _replaced(self, new: Subject, seq: int, earlier: Sequence[Fact], hint: int | None) -> list[Fact]:
        found = (
            [old for old in earlier if replaces(new, self.subject(old))] if new.may_change_something else []
        )
        if found and not new.terms:
            # "Make that Bergen" is about the last place that was named, whether or not that is a fact.
            named = [(old.seq, self.subject(old)) for old in earlier] + self._passed
            last = max(
                at for at, each in named if each.values.keys() & new.values.keys() or at == found[-1].seq
            )
            is_sole = len(found) == 1 or seq - last <= JUST_BEFORE
            found = [old for old in found if old.seq == last and is_sole]
        # Restatements go together, but a change that fits two different facts replaces neither.
        if any(not _restates(self.subject(old), self.subject(found[0])) for old in found[1:]):
            found = []
        if found or hint is None:
            return found
        hinted = [(self.subject(old), old) for old in earlier if old.seq == hint]
        likely = [old for each, old in hinted if not each.statement.is_protected and could_replace(new, each)]
        return sorted(likely, key=lambda old: -len(self.subject(old).terms & new.terms))[:1]

    def withdraw(self, withdrawn: Withdrawal) -> None:
        for fact in list(self.facts.values()):
            if fact.seq > withdrawn.seq or not withdrawal.holds(withdrawn, fact.text, terms_in(fact.text)):
                continue
            if withdrawn.spares_protected and self.subject(fact).statement.is_protected:
                continue
            del self.facts[fact.key]
            if fact.role == "user" and (text := withdrawal.remainder(fact.text, withdrawn)):
                rest = judge(text)
                if rest.weight > MINOR or rest.is_protected:
                    self.put(replace(fact, text=text, kind=rest.kind, weight=rest.weight))


def _restates(one: Subject, other: Subject) -> bool:
    return one.values == other.values and (one.terms <= other.terms or other.terms <= one.terms)
