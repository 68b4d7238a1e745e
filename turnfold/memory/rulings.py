"""A model's judgement outranks the local one, but cannot take away a name, a health constraint or a value."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from turnfold.memory.claims import MOST_CLAIMS, Said, match_claim
from turnfold.memory.quotes import plain_quotes
from turnfold.memory.reading import Reading
from turnfold.memory.reported import may_be_an_order
from turnfold.memory.sources import Source
from turnfold.memory.statements import EXACT, LIKELY, MINOR, Statement
from turnfold.memory.values import is_exact
from turnfold.memory.words import terms_in
from turnfold.steps.facts import KINDS, Claim, Fact, FactKey

_CHOSEN, _CHOSEN_FIRM = EXACT - 1, EXACT - 0.5  # below all that is protected
_PASSED_OVER = 1  # what a statement loses if the model chose others
_LONG = 140  # characters; each further stretch of this length takes another fact's room


@dataclass
class Rulings:
    """The claims that the turns bear out."""

    lasting: dict[FactKey, Claim] = field(default_factory=dict)
    one_off: set[FactKey] = field(default_factory=set)
    withdrawn: set[FactKey] = field(default_factory=set)
    replies: list[Fact] = field(default_factory=list)  # the assistant's sentences that are lasting

    def weigh(self, key: FactKey, statement: Statement, *, model_judges: bool) -> tuple[float, str]:
        """The weight and kind that a statement of the user's gets."""
        weight, claim = statement.weight, self.lasting.get(key)
        if statement.is_protected and (model_judges or weight >= EXACT):
            return round(2 * max(weight, EXACT)) / 2, statement.kind
        weight = round(2 * max(weight - max(len(statement.text) / _LONG - 1, 0), min(weight, 1))) / 2
        if claim and not statement.is_small_talk and statement.odds("forget") < LIKELY:
            least = _CHOSEN_FIRM if claim.kind in ("name", "constraint") else _CHOSEN
            return max(weight, least), claim.kind if claim.kind in KINDS else statement.kind
        if statement.framed and statement.weight and statement.may_be_about_health:
            return weight, statement.kind  # the frame may be misjudged
        if key in self.one_off or key in self.withdrawn:
            return 0, statement.kind
        return max(weight - _PASSED_OVER * bool(self.lasting), 0), statement.kind


def rule_on(claims: Sequence[Claim], reading: Reading, known: Sequence[Fact]) -> Rulings:
    rulings = Rulings()
    if not claims:
        return rulings
    stated = [Said(source, statement.text, statement.terms) for source, statement in reading.stated]
    if any(claim.status == "lasting" for claim in claims):
        replies = [source for source in reading.others if source.role == "assistant"]
        stated += (
            Said(source, text, terms_in(text)) for source in replies for text in plain_quotes(source.text)
        )
    earlier: list[Said] = []
    for claim in claims[:MOST_CLAIMS]:
        if claim.status == "lasting":
            for source, text, _ in map(stated.__getitem__, match_claim(claim, stated)):
                if source.role == "user":
                    rulings.lasting.setdefault((source.seq, text), claim)
                elif text[-1] not in "?？" and not may_be_an_order(text):
                    rulings.replies.append(_reply(source, text))
            continue
        earlier = earlier or [
            Said(Source(fact.seq, fact.role, fact.speaker, fact.date, ""), fact.text, terms_in(fact.text))
            for fact in known
        ]
        both = earlier + stated
        keys = {(both[at].source.seq, both[at].text) for at in match_claim(claim, both)}
        (rulings.one_off if claim.status == "one_off" else rulings.withdrawn).update(keys)
    return rulings


def _reply(source: Source, text: str) -> Fact:
    """Exact values aside, what the assistant says ranks below all that the user does."""
    kind, weight = ("value", MINOR + 1) if is_exact(text) else ("other", 2)
    return Fact(text, source.seq, source.speaker, source.date, kind, None, "assistant", weight)
