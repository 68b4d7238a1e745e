"""Carries facts from fold to fold, so that no model can reword one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from turnfold.formats import role_of
from turnfold.memory.added import retire
from turnfold.memory.forgetting import Forgetting
from turnfold.memory.forgotten import bearing_on, facts_without, summary_without
from turnfold.memory.layout import SUMMARY_HEADING, ranked, with_follow_ups
from turnfold.memory.ledger import Ledger
from turnfold.memory.questions import last_question, may_be_an_answer
from turnfold.memory.quotes import GAP
from turnfold.memory.reading import Reading, read_turns
from turnfold.memory.reported import holds_value, reported_values
from turnfold.memory.rulings import Rulings, rule_on
from turnfold.memory.secrets import asks_for_a_secret, masked, with_digests
from turnfold.memory.sources import sources
from turnfold.memory.statements import EXACT, MINOR, judge
from turnfold.memory.withdrawal import ALL_WITHDRAWN, EVERYTHING, MOST_WITHDRAWALS, holds, without_withdrawn
from turnfold.memory.words import terms_in
from turnfold.messages.checks import MAX_SEQ
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.steps.corrections import Corrections, Forgotten
from turnfold.steps.facts import Claim, Fact, Notes, Withdrawal

_MOST_PER_TURN = 24  # so that one pasted document cannot fill the history
_LABEL_TOKENS = 6
_UNCORRECTED = Corrections()
QUESTION = "question"  # the kind of a fact that only waits for its answer


class Memory(NamedTuple):
    facts: tuple[Fact, ...] = ()  # oldest first
    notes: Notes = Notes()


class Remembered(NamedTuple):
    memory: Memory  # with every fact, however many
    new: tuple[Fact, ...]  # found or newly replaced in these turns
    reading: Reading
    withdrawn: tuple[Withdrawal, ...]  # those that bear on these turns
    forgotten: Sequence[Forgotten] = ()  # likewise


def remember(
    memory: Memory,
    turns: Sequence[Turn],
    claims: Sequence[Claim] = (),
    *,
    keep_secrets: bool = False,
    corrections: Corrections = _UNCORRECTED,
) -> Remembered:
    """Adds what `turns` state. A rebuild's notes hold later withdrawals too, which wait for their turn."""
    notes = memory.notes
    first, last = (turns[0].seq, turns[-1].seq) if turns else (MAX_SEQ, MAX_SEQ)
    question = next((fact.text for fact in memory.facts if fact.kind == QUESTION), "") if turns else ""
    known = [fact for fact in memory.facts if fact.kind != QUESTION or not turns]
    if not keep_secrets and (text := "\n".join(fact.text for fact in known)) != masked(text):
        known = [replace(fact, text=masked(fact.text)) for fact in known]  # stored under another policy
    reading = read_turns(turns, question, notes, keep_secrets=keep_secrets)
    rulings = rule_on(claims, reading, known)
    model_judges = notes.model_judges or bool(rulings.lasting or rulings.replies)
    ledger = Ledger(known, corrections.forgotten)
    _rule_on_known(ledger, rulings, model_begins=model_judges and not notes.model_judges)
    _add_reported(ledger, reading, rulings, claims)
    made = [each for each in notes.withdrawals if each.seq < first]
    forgetting = Forgetting(ledger, made, notes.last_said, rulings.withdrawn, reading.user_turns)
    _add_stated(ledger, reading, rulings, forgetting, model_judges=model_judges)
    for withdrawn in notes.withdrawals:
        if first <= withdrawn.seq <= last:
            forgetting.withdraw(withdrawn)
    withdrawals = tuple(forgetting.withdrawals[-MOST_WITHDRAWALS:])
    facts = tuple(sorted(ledger.facts.values(), key=lambda fact: fact.seq))
    if corrections.forgotten:
        # Only now, so that what a forgotten fact has replaced does not become current again.
        facts = facts_without(facts, corrections.forgotten)
    before = {fact.key: fact.replaced_by for fact in known}
    last_said = forgetting.last_said(last + 1)
    secrets = with_digests(notes.secrets, reading.secrets)
    retired = retire(corrections.added, notes.retired, [f for f in facts if f.seq >= first], withdrawals)
    notes = Notes(
        withdrawals, last_said, reading.open_frame, model_judges, secrets, retired, len(corrections.forgotten)
    )
    return Remembered(
        Memory(facts, notes),
        tuple(fact for fact in facts if before.get(fact.key, 0) != fact.replaced_by),
        reading,
        tuple(each for each in withdrawals if each.seq + 1 >= first),
        bearing_on(first, "assistant", corrections.forgotten),
    )


def without_private(summary: str, remembered: Remembered, *, keep_secrets: bool) -> str:
    """A step may have put a secret in its summary, or something that the user has withdrawn."""
    if not keep_secrets:
        summary = masked(summary, remembered.reading.secrets)
    facts = remembered.memory.facts
    if summary.startswith(SUMMARY_HEADING):
        return summary  # it has left those out itself, knowing each line's turn
    summary = summary_without(
        summary, [each for each in remembered.forgotten if not _is_said_again(each.withdrawal, facts)]
    )
    withdrawn = [each for each in remembered.withdrawn if not _is_said_again(each, facts)]
    return without_withdrawn(0, summary, withdrawn) or (summary and ALL_WITHDRAWN)


def _is_said_again(withdrawn: Withdrawal, facts: Sequence[Fact]) -> bool:
    return withdrawn.terms != EVERYTHING and any(
        fact.seq > withdrawn.seq and fact.role == "user" and holds(withdrawn, fact.text, terms_in(fact.text))
        for fact in facts
    )


def _rule_on_known(ledger: Ledger, rulings: Rulings, *, model_begins: bool) -> None:
    for fact in list(ledger.facts.values()):
        is_dropped = fact.key in rulings.one_off or fact.key in rulings.withdrawn
        if not is_dropped and not (model_begins and 0 < fact.weight < EXACT):
            continue
        if ledger.subject(fact).statement.is_protected or (
            fact.kind in ("name", "value") and fact.weight >= EXACT
        ):
            if fact.role == "user":
                ledger.put(replace(fact, weight=max(fact.weight, EXACT)))
        elif is_dropped and not _is_framed_health(fact):
            ledger.put(replace(fact, weight=0))  # it may still follow up another


def _is_framed_health(fact: Fact) -> bool:
    return GAP in fact.text and judge(fact.text.rpartition(GAP)[2]).may_be_about_health


def _add_reported(ledger: Ledger, reading: Reading, rulings: Rulings, claims: Sequence[Claim]) -> None:
    known = [*(fact.text for fact in ledger.facts.values()), *(each.text for _, each in reading.stated)]
    vouched = "\n".join(claim.text for claim in claims if claim.status == "lasting")
    replies = {fact.key: fact for fact in rulings.replies}
    results = [source for source in reading.others if source.role != "call"]
    for source, text, value, weight in reported_values(results, "\n".join(known)):
        weight = max(weight, (MINOR + 1) * holds_value(vouched, value))
        if whole := next((fact for fact in replies.values() if holds_value(fact.text, value)), None):
            replies[whole.key] = replace(whole, weight=max(whole.weight, weight))
        elif weight:
            ledger.put(
                Fact(text, source.seq, source.speaker, source.date, "value", None, source.role, weight)
            )
    current = {fact.text for fact in ledger.facts.values()}
    for fact in replies.values():
        if fact.text not in current:
            ledger.put(fact)


def _add_stated(
    ledger: Ledger, reading: Reading, rulings: Rulings, forgetting: Forgetting, *, model_judges: bool
) -> None:
    for seq, group in groupby(reading.stated, key=lambda pair: pair[0].seq):
        stated = list(group)
        weighed = [rulings.weigh((seq, each.text), each, model_judges=model_judges) for _, each in stated]
        heaviest = set(sorted(range(len(stated)), key=lambda at: -weighed[at][0])[:_MOST_PER_TURN])
        for at, (source, statement) in enumerate(stated):
            if not forgetting.hear(seq, statement) and at in heaviest:
                claim = rulings.lasting.get((seq, statement.text))
                ledger.add(source, statement, *weighed[at], claim.replaces if claim else None)


def awaiting_answer(turn: Turn, next_turn: Turn, *, keep_secrets: bool) -> tuple[Fact, ...]:
    """The question that ends `turn`, if the next answers it with no more than "Yes" or a code."""
    if role_of(turn.message) != "assistant" or not may_be_an_answer(plain_text(next_turn.message)):
        return ()
    replies = [source for source in sources([turn])[1] if source.role == "assistant"]
    if not replies or not (question := last_question(replies[-1].text)):
        return ()
    if not keep_secrets and asks_for_a_secret(question):
        weight = EXACT  # without it, the next fold could not tell that the answer is one
    else:
        reading = read_turns([turn, next_turn], "", Notes(), keep_secrets=keep_secrets)
        answers = (each for _, each in reading.stated[:1] if question in each.text and not each.framed)
        weight = next((each.weight for each in answers if each.said != each.text), 0)
    seq, role, speaker, date, _ = replies[-1]
    return (Fact(question, seq, speaker, date, QUESTION, None, role, weight),) if weight else ()


def working_set(facts: Sequence[Fact], max_tokens: int) -> tuple[Fact, ...]:
    """About twice as many as `max_tokens` can show."""
    room, kept = 2 * max_tokens, set[int]()
    for unit in with_follow_ups(facts, ranked(facts)):
        # An estimate is enough here: `render_facts` does the exact count.
        cost = sum(
            len(facts[at].text.encode("utf-8", "replace")) // 4 + _LABEL_TOKENS
            for at in unit
            if at not in kept
        )
        if cost <= room:
            room -= cost
            kept.update(unit)
    return tuple(facts[at] for at in sorted(kept, key=lambda at: (facts[at].seq, at)))
