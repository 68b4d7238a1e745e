"""What `forget` takes out of text, and what it leaves."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import ROUNDS, assistant, user
from turnfold.errors import InvalidMessage
from turnfold.memory.forgotten import describe, summary_without, text_without, turns_without
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.policy.known import known
from turnfold.policy.view import Summary
from turnfold.steps.corrections import Added, Corrections, Forgotten, check_items, local_id, stored_items

PEANUTS, ORDER = "I am allergic to peanuts.", "My order number is QX7-4418."
OTHERS = ["Ship the order to Bergen.", "My sister is vegan."]


def forgotten(text, seq=3, through=30, others=OTHERS):
    return [Forgotten(local_id(seq, text), seq, through, describe(text, others), "2026-03-09T12:00:00Z")]


@pytest.mark.parametrize(
    ("fact", "seq", "text", "left"),
    [
        (PEANUTS, 3, f"Hello. {PEANUTS} Book a table.\n\nThanks.", "Hello. Book a table.\n\nThanks."),
        (PEANUTS, 9, "I'm Ada and I am allergic to peanuts.", "I'm Ada."),
        (PEANUTS, 9, "I'm allergic to peanuts and kiwi.", "I'm allergic to … and kiwi."),
        (PEANUTS, 9, "Given your peanut allergy, try the soup.", "Given your …, try the soup."),
        (PEANUTS, 4, "Noted, no peanuts! What else?", "Noted! What else?"),
        (PEANUTS, 9, "Peanut butter costs $3.", None),
        (PEANUTS, 9, "My sister is allergic to peanuts.", None),
        ("I am vegan.", 9, "My sister is vegan.", None),
        ("Ship the order to Oslo.", 5, "Ship the order to Bergen.", None),
        (ORDER, 9, "It was QX7-4418. Anything else?", "Anything else?"),
        ("My name is Ada.", 9, "Thanks, Ada! It has left.", "Thanks! It has left."),
        (
            "[Asked: Are you allergic to penicillin?] Yes.",
            2,
            "Good. Are you allergic to penicillin?",
            "Good.",
        ),
        ("我对花生过敏。", 3, "我叫小明。我对花生过敏。请帮我订餐。", "我叫小明。请帮我订餐。"),
        (PEANUTS, 0, "Ada is allergic to peanuts and wants a cake.", "Ada is … and wants a cake."),
        (PEANUTS, 0, "- Name: Ada\n- Allergy: peanuts\n- City: Oslo", "- Name: Ada\n- City: Oslo"),
        (PEANUTS, 0, "She told her sister of a peanut allergy.", "Nothing to report."),
        (ORDER, 0, "Her order QX7-4418 is late.", "Her order … is late."),
        ("My name is Ada.", 0, "Ada plans a trip.", "… plans a trip."),
    ],
)
def test_only_what_repeats_the_fact_goes(fact, seq, text, left):
    withdrawn = forgotten(fact)
    assert (text_without(seq, text, withdrawn) if seq else summary_without(text, withdrawn)) == (left or text)


@given(st.lists(st.sampled_from([PEANUTS, ORDER, *OTHERS, "\n", "and", ",", "…", "peanuts", "[", "好。"])))
def test_no_text_keeps_the_fact_or_loses_a_sentence_of_its_own_line(parts):
    text = f"{' '.join(parts)}\n{OTHERS[0]}"
    for left in (text_without(9, text, forgotten(PEANUTS)), summary_without(text, forgotten(PEANUTS))):
        assert PEANUTS not in left and left.endswith(OTHERS[0])


@pytest.mark.parametrize("format", sorted(ROUNDS))
def test_a_step_sees_it_in_no_format_until_the_user_says_it_again(format):
    messages = [
        *ROUNDS[format]("a", '{"id": "QX7-4418", "status": "late"}', False),
        assistant(ORDER),
        user(ORDER),
    ]
    turns = [Turn(seq, message) for seq, message in enumerate(messages, 31)]
    *replies, said = (plain_text(turn.message) for turn in turns_without(turns, forgotten(ORDER)))
    assert "4418" not in str(replies) and "late" in str(replies) and "lookup" in str(replies)
    assert said == ORDER


def test_what_is_known_has_added_facts_and_neither_forgotten_nor_replaced_ones():
    said = [PEANUTS, "Ship the order to Oslo.", "Ship it to Bergen instead.", ORDER, ORDER]
    turns = [Turn(seq, user(text)) for seq, text in enumerate(said, 1)]
    corrections = Corrections(
        (Added(local_id(0, "Likes tea."), 2, "2026-03-09", "Likes tea."),),
        (*forgotten(PEANUTS, 1, 4), *forgotten(ORDER, 4, 4)),
    )
    facts, withdrawals = known(Summary(), turns, json.dumps(stored_items(corrections)), Policy())
    assert [(fact.seq, fact.text) for fact in facts] == [(2, "Likes tea."), (3, said[2]), (5, ORDER)]
    assert len(withdrawals) == 2

    items = json.loads(json.dumps(stored_items(corrections)))
    assert check_items(items) == corrections
    for item in items:
        for name in item:
            for value in (None, -1, "a\nb", [""], {}):
                with pytest.raises(InvalidMessage):
                    check_items([{**item, name: value}])
