"""Follows a fold's statements, and carries out the requests to forget among them."""

from collections.abc import Collection

from turnfold.memory import withdrawal
from turnfold.memory.ledger import Ledger
from turnfold.memory.statements import Statement
from turnfold.memory.words import terms_in
from turnfold.steps.facts import FactKey, Withdrawal

_MOST_POINTED_AT = 3
_MOST_NAMED = 8


class Forgetting:
    def __init__(
        self,
        ledger: Ledger,
        made: list[Withdrawal],
        last_said: tuple[Withdrawal, ...],
        by_model: Collection[FactKey],
    ) -> None:
        self.withdrawals = made
        self._ledger, self._by_model = ledger, by_model
        self._earlier = last_said
        self._said: list[tuple[int, Statement]] = []

    def hear(self, seq: int, statement: Statement) -> bool:
        """Returns whether it was a request to forget."""
        if not withdrawal.asks_to_forget(statement, model_agrees=bool(self._by_model)):
            self._said.append((seq, statement))
            return False
        request = withdrawal.asked_in(seq, statement)
        is_sure = withdrawal.asks_to_forget(statement)
        known = [(fact.seq, self._ledger.subject(fact).statement) for fact in self._ledger.facts.values()]
        found = [request] if is_sure and request.terms else []
        if is_sure and not request.terms:
            found += (each._replace(seq=seq) for each in self.last_said(seq))
        named = {
            (at, each.text): each
            for at, each in known + self._said
            if (is_sure and request.terms and withdrawal.names(request, each))
            or ((at, each.text) in self._by_model and not each.is_protected)
        }
        for at, text in list(named)[-_MOST_NAMED:]:
            about = [
                part for part in withdrawal.clauses(text) if not terms_in(part).isdisjoint(request.terms)
            ]
            found.append(withdrawal.of_statement(seq, " ".join(about) or text, at))
        for each in found:
            self.withdraw(each)
        return bool(found)

    def withdraw(self, withdrawn: Withdrawal) -> None:
        if withdrawn.terms and withdrawn not in self.withdrawals:
            self.withdrawals.append(withdrawn)
            self._ledger.withdraw(withdrawn)

    def last_said(self, seq: int) -> tuple[Withdrawal, ...]:
        """What "that" means in turn `seq`: what it has stated so far, or else the user's turn before."""
        earlier = [at for at, _ in self._said[-64:] if at < seq]
        for turn in (seq, *earlier[-1:]):
            said = [each for at, each in self._said[-64:] if at == turn and each.terms]
            said = [each for each in said if each.weight] or [
                each
                for each in said
                if each.verdict.kind != "chat" and (turn < seq or each.verdict.kind != "request")
            ]
            if said:
                return tuple(
                    withdrawal.of_statement(seq, each.text, turn) for each in said[-_MOST_POINTED_AT:]
                )
        return () if earlier else self._earlier
