"""A checker that missed a kind of damage would pass every run."""

import pytest

from tests.faults.checker import PREFIX, Stored, Summary, Truth, check
from tests.faults.ledger import Edited, Ledger, Reading, Shared, key_of, spelled

TURNS = tuple(spelled({"role": "user", "content": f"Parcel k1x{number} left."}) for number in range(1, 26))


def summary_of(turns):
    return f"Digest {Truth(turns).digests[-1]} stands for {len(turns)} turns, in reply 1."


def sound(kind=Shared):
    ledger, text = Ledger(), summary_of(TURNS[:12])
    conversation = ledger.open(kind, "chat")
    if kind is Shared:
        conversation.acknowledged += [(10, TURNS[:10]), (23, TURNS[10:23])]
        conversation.in_doubt += [TURNS[23:], (spelled({"content": "Never stored."}),)]
    else:
        conversation.versions += [TURNS[:24], TURNS]
    ledger.good_replies.add(text)
    messages = (spelled({"role": "system", "content": PREFIX + text}), *TURNS[12:24])
    ledger.readings.append(Reading("chat-1", 1, 3, 24, 12, text, messages, frozenset()))
    turns, summaries = list(enumerate(TURNS, 1)), [Summary(1, None, 1, 12, text, "k1x3")]
    rest = {"chat-1": 1}, [("chat-1", text)], {"chat-1": None}, {"chat-1": ["turns"]}
    return ledger, Stored({"chat-1": turns}, {"chat-1": summaries}, {}, *rest)


def turns(messages):
    return lambda ledger, stored: stored.turns.update({"chat-1": list(enumerate(messages, 1))})


def summary(**changes):
    return lambda ledger, stored: stored.summaries["chat-1"].append(
        stored.summaries["chat-1"].pop()._replace(**changes)
    )


def reading(**changes):
    return lambda ledger, stored: ledger.readings.append(ledger.readings[0]._replace(**changes))


DAMAGE = {
    "turns: the last batch is cut": turns(TURNS[:24]),
    "turns: an acknowledged one is lost": turns(TURNS[:22]),
    "turns: one is there twice": turns((*TURNS, TURNS[-1])),
    "turns: two are swapped": turns((*TURNS[:20], TURNS[21], TURNS[20], *TURNS[22:])),
    "summary: it covers what was not shown": summary(through=13),
    "summary: a turn was skipped": summary(text=summary_of(TURNS[1:13])),
    "summary: the chain is broken": summary(parent=7),
    "summary: a fact outlives its turn": lambda ledger, stored: stored.facts.update({"chat-1": ["k1x99"]}),
    "summary: it is stored twice": lambda ledger, stored: stored.ever_stored.extend(list(stored.ever_stored)),
    "bad reply: it is stored": lambda ledger, stored: ledger.good_replies.clear(),
    "overtaken: it is stored": lambda ledger, stored: ledger.overtaken.add(1),
    "unfolded: there is no summary": lambda ledger, stored: stored.summaries.clear(),
    "user: it is another": lambda ledger, stored: stored.users.update({"chat-1": "ada"}),
    "stray: it is in another tenant": lambda ledger, stored: stored.tables.update(
        {key_of("b", "chat-1"): []}
    ),
    "context: it is stale": reading(floor=25),
    "context: a turn is missing": reading(last_seq=25),
    "context: turns are covered by nothing": reading(summary=None, messages=TURNS[12:24]),
}


@pytest.mark.parametrize("kind", [Shared, Edited])
def test_a_sound_run_has_no_problems(kind):
    assert check(*sound(kind)) == []


@pytest.mark.parametrize("kind", [Shared, Edited])
@pytest.mark.parametrize("name", DAMAGE)
def test_the_checker_finds(name, kind):
    ledger, stored = sound(kind)
    DAMAGE[name](ledger, stored)
    assert any(problem.startswith(name.partition(":")[0]) for problem in check(ledger, stored))


def test_the_checker_finds_a_row_that_an_erasure_left():
    ledger, stored = sound()
    erased = ledger.open(Edited, "chat", "acme", "ada")
    erased.is_erased = True
    assert check(ledger, stored) == []
    stored.tables[erased.id] = ["facts"]
    assert check(ledger, stored) == ["erasure: /acme/chat-2 still has rows in facts"]


def test_the_newest_user_turn_must_stay_after_a_rewind_to_the_end_of_the_summary():
    text = summary_of(TURNS[:12])
    alone = (spelled({"role": "system", "content": PREFIX + text}),)
    context = Reading("chat-1", 0, 0, 12, 12, text, (*alone, TURNS[11]), frozenset())
    assert Truth(TURNS[:12]).flaw_in_context(context) is None
    assert Truth(TURNS[:12]).flaw_in_context(context._replace(messages=alone))
