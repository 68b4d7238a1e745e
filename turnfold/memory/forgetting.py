"""Follows a fold's statements, and carries out the requests to forget among them."""

from collections.abc import Collection, Sequence

from turnfold.memory import withdrawal
from turnfold.memory.ledger import Ledger
from turnfold.memory.requests import asks_to_forget, has_only_filling, points_back, speaks_of_memory
from turnfold.memory.statements import Statement
from turnfold.steps.facts import FactKey, Withdrawal

_MOST_POINTED_AT = 3
_MOST_NAMED = 8
_FURTHEST_BACK = 3  # turns of the user's that "that" may reach, over "Thanks." and the like


class Forgetting:
    def __init__(
        self,
        ledger: Ledger,
        made: list[Withdrawal],
        last_said: tuple[Withdrawal, ...],
        by_model: Collection[FactKey],
        user_turns: Sequence[int],
    ) -> None:
        self.withdrawals = made
        self._ledger, self._by_model = ledger, by_model
        self._earlier, self._user_turns = last_said, user_turns
        self._said: dict[int, list[Statement]] = {}

    def hear(self, seq: int, statement: Statement) -> bool:
        """Returns whether it was a request to forget."""
        if not asks_to_forget(statement, model_agrees=bool(self._by_model)):
            self._said.setdefault(seq, []).append(statement)
            return False
        request = withdrawal.asked_in(seq, statement)
        is_sure = asks_to_forget(statement)
        found = [request] if is_sure and request.terms else []
        named = self._named(request, is_sure=is_sure) if request.terms != withdrawal.EVERYTHING else []
        if is_sure and (not request.terms or (not named and has_only_filling(statement))):
            found += (each._replace(seq=seq) for each in self._meant_by(seq, statement))
        found += named
        for each in found:
            self.withdraw(each)
        return bool(found)

    def _meant_by(self, seq: int, request: Statement) -> Sequence[Withdrawal]:
        meant = self.last_said(seq)
        if speaks_of_memory(request):
            return meant
        # People also say this to drop a task, so it reaches only what came just before.
        previous = max((at for at in self._user_turns if at < seq), default=0)
        may_be_idiom = not points_back(request)  # as "Forget it." is
        return [
            each
            for each in meant[-1:]
            if each.stated_in >= previous and (each.spares_protected or not may_be_idiom)
        ]

    def _named(self, request: Withdrawal, *, is_sure: bool) -> list[Withdrawal]:
        known = [(fact.seq, self._ledger.subject(fact).statement) for fact in self._ledger.facts.values()]
        known += ((at, each) for at, said in self._said.items() for each in said)
        named = {
            (at, each.text): each
            for at, each in known
            if (is_sure and request.terms and withdrawal.names(request, each))
            or ((at, each.text) in self._by_model and not each.is_protected)
        }
        return [
            withdrawal.of_statement(request.seq, at, each, request.terms)
            for (at, _), each in list(named.items())[-_MOST_NAMED:]
        ]

    def withdraw(self, withdrawn: Withdrawal) -> None:
        if withdrawn.terms and withdrawn not in self.withdrawals:
            self.withdrawals.append(withdrawn)
            self._ledger.withdraw(withdrawn)

    def last_said(self, seq: int) -> tuple[Withdrawal, ...]:
        """What "that" may mean in turn `seq`. The last is empty if the user then went on to a request."""
        earlier = [at for at in self._user_turns if at < seq][-_FURTHEST_BACK:]
        for turn in (seq, *reversed(earlier)):
            if turn < seq and turn not in self._said:
                return ()  # it held code or an image, or has been redacted
            said = [each for each in self._said.get(turn, ()) if each.weight or not each.is_small_talk]
            if turn == seq:
                said = [each for each in said if each.weight or each.verdict.kind != "request"]
            if said := [each for each in said if each.terms]:
                return _pointed_at(seq, turn, said)
        return self._earlier if len(earlier) < _FURTHEST_BACK else ()


def _pointed_at(seq: int, turn: int, said: list[Statement]) -> tuple[Withdrawal, ...]:
    facts = [each for each in said if each.weight]
    meant = [each for each in facts if each.kind != "name" or each is facts[-1]] or said
    found = [withdrawal.of_statement(seq, turn, each) for each in meant[-_MOST_POINTED_AT:]]
    is_moved_on = said[-1] is not meant[-1] or (not facts and said[-1].verdict.kind == "request")
    return (*found, *[Withdrawal(seq, ())] * is_moved_on)
