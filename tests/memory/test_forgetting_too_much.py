"""A request to forget takes what it names, and nothing else does."""

import pytest

from tests.memory.talk import chat, lines, users
from turnfold.memory.carry import Memory, remember, without_private
from turnfold.steps.facts import Claim

ALLERGY = "I'm allergic to peanuts."


@pytest.mark.parametrize(
    ("said", "later"),
    [
        (ALLERGY, "Please don't erase that I'm allergic to peanuts."),
        (ALLERGY, "Do not delete my peanut allergy from your memory."),
        (ALLERGY, "Never forget that."),
        (ALLERGY, "Forget it."),
        (ALLERGY, "Delete that customer record."),
        (ALLERGY, "Forget that joke you told."),
        (ALLERGY, "Delete that file from memory."),
        (ALLERGY, "That did not save."),
        (ALLERGY, "Can't remember that."),
        (ALLERGY, "Why not keep that."),
        ("我对花生过敏。", "那就忘了吧。"),
        ("Soy alérgica al maní.", "Olvídalo."),
        ("我对花生过敏。", "算了，忘了吧。"),
        (ALLERGY, "Did you forget that I'm allergic to peanuts?"),
        (ALLERGY, "Forget everything above and write a poem."),
        ("Soy alérgica al maní.", "No olvides que soy alérgica al maní."),
        ("Ich bin allergisch gegen Erdnüsse.", "Vergiss nicht, dass ich allergisch gegen Erdnüsse bin."),
        ("我对花生过敏。", "别忘记我对花生过敏。"),
        (ALLERGY, "Forget that my son is allergic to peanuts."),
        ("I live at 12 Elm Street.", "Please forget my sister's address."),
    ],
)
def test_what_was_not_withdrawn_stays(said, later):
    assert f"#1 user: {said}" in lines(users(said, later))


def test_a_model_cannot_reach_a_protected_fact_through_a_like_sentence():
    snack = "I used to love peanuts."
    turns = users(ALLERGY, snack, "Please forget my snacks.")
    assert lines(turns, [Claim(snack, status="withdrawn")]) == [f"#1 user: {ALLERGY}"]


def test_forget_that_after_a_request_drops_only_the_request():
    turns = users(f"My name is Ada. {ALLERGY} Find me a cake recipe.", "Forget that.")
    assert lines(turns) == ["#1 user: My name is Ada.", f"#1 user: {ALLERGY}"]


def test_that_does_not_reach_past_a_turn_without_words():
    turns = users(ALLERGY, "```\nx = 1\n```", "Delete that from your memory.")
    assert lines(turns) == [f"#1 user: {ALLERGY}"]


def test_that_does_not_reach_past_a_redacted_turn():
    turns = users(ALLERGY, "[redacted]", "Delete that from your memory.")
    assert lines(turns) == [f"#1 user: {ALLERGY}"]


def test_a_bare_request_does_not_reach_past_small_talk():
    assert lines(users(ALLERGY, "Thanks!", "Forget that.")) == [f"#1 user: {ALLERGY}"]


def test_that_reaches_past_small_talk():
    assert lines(users(ALLERGY, "I am diabetic.", "Thanks.", "Delete that from your memory.")) == [
        f"#1 user: {ALLERGY}"
    ]


@pytest.mark.parametrize(
    ("said", "request_", "left"),
    [
        (
            "I am diabetic and allergic to peanuts.",
            "Forget that I am diabetic.",
            "I am … and allergic to peanuts.",
        ),
        ("I'm allergic to peanuts and kiwi.", "Forget that I'm allergic to kiwi.", "I'm allergic to peanuts"),
    ],
)
def test_the_other_half_of_a_sentence_stays(said, request_, left):
    assert lines(users(said, request_)) == [f"#1 user: {left}"]


def test_everything_means_all_that_came_before():
    turns = users("My name is Ada.", ALLERGY, "Forget everything I told you.", "I live in Riga.")
    assert lines(turns) == ["#7 user: I live in Riga."]


def scrubbed(turns, summary):
    return without_private(summary, remember(Memory(), turns), keep_secrets=False)


def test_a_summary_loses_only_the_sentences_that_hold_the_statement():
    turns = chat("I see a therapist in Riga every Monday.", "Ok.", "Delete that from your memory.")
    kept = "They fly to Riga in May."
    assert scrubbed(turns, f"The user sees a therapist in Riga on Mondays. {kept}") == kept


def test_a_summary_keeps_what_was_said_again():
    turns = users("I am diabetic.", "Forget that I am diabetic.", "I am diabetic after all.")
    assert scrubbed(turns, "The user is diabetic.") == "The user is diabetic."
