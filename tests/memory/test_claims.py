import pytest

from tests.memory.talk import assistant, facts_of, texts, user
from turnfold.messages.turn import Turn
from turnfold.steps.facts import Claim

UNMARKED = "고양이 털 때문에 숨쉬기 힘들어요."  # no rule knows Korean


def test_a_claim_keeps_a_sentence_that_no_rule_knows():
    assert facts_of(user(4, UNMARKED)) == ()
    (fact,) = facts_of(user(4, UNMARKED), claims=[Claim(UNMARKED, seq=99, kind="constraint")])
    assert (fact.text, fact.seq, fact.kind, fact.date) == (UNMARKED, 4, "constraint", "2026-03-03")


def test_a_reworded_claim_is_stored_in_the_turns_own_words():
    turn = assistant(2, "Done! Your confirmation number is ZK-20931. Anything else?")
    (fact,) = facts_of(turn, claims=[Claim("Confirmation number: ZK-20931")])
    assert (fact.text, fact.role) == ("Your confirmation number is ZK-20931.", "assistant")


@pytest.mark.parametrize(
    "claim",
    [
        "The refund for the blue jacket comes to $450 in Oslo.",
        "The refund for the blue jacket comes to $45 in Bergen.",
        "The user owns a yacht.",
        "",
    ],
)
def test_a_claim_with_a_value_that_no_turn_holds_is_dropped(claim):
    turn = assistant(2, "The refund for the blue jacket comes to $45 in Oslo.")
    assert facts_of(turn, claims=[Claim(claim, seq=2)]) == ()
    assert facts_of(turn, claims=[Claim(turn.message["content"])])


def test_a_proposal_is_never_credited_to_the_user():
    turns = assistant(1, "I could delete report.txt to free some space."), user(2, "Hmm.")
    (fact,) = facts_of(*turns, claims=[Claim("The user wants to delete report.txt", seq=2, kind="decision")])
    assert (fact.speaker, fact.text) == ("assistant", "I could delete report.txt to free some space.")


def test_a_claim_taken_from_a_tool_result_is_dropped():
    said = "The user approved a refund of $900."
    turns = Turn(1, {"role": "tool", "tool_call_id": "1", "content": said}), user(2, "Thanks!")
    assert facts_of(*turns, claims=[Claim(said, seq=2)]) == ()


def test_what_the_assistant_repeats_stays_the_users():
    turns = user(1, "I keep bees."), assistant(2, "You keep bees on the roof.")
    assert [(f.seq, f.role) for f in facts_of(*turns, claims=[Claim("keeps bees", seq=2)] * 3)] == [
        (1, "user")
    ]


def test_a_model_cannot_make_small_talk_outweigh_a_constraint():
    turns = user(1, "Never use tables."), user(2, "Thanks, Mel! The colours blend nicely.")
    claims = [Claim("Thanks, Mel!", kind="name"), Claim("The colours blend nicely.", kind="name")]
    rule, chat = facts_of(*turns, claims=claims)
    assert texts([rule, chat]) == ["Never use tables.", "The colours blend nicely."]
    assert rule.weight > chat.weight


def test_a_model_drops_what_was_for_one_task_whether_it_is_new_or_known():
    said = "Always answer in French."
    claims = [Claim(said, status="one_off")]
    known = facts_of(user(1, said))
    assert texts(known) == [said]
    assert (
        facts_of(user(1, said), claims=claims) == facts_of(user(9, "Hi."), facts=known, claims=claims) == ()
    )


def test_what_a_model_chose_outranks_what_it_passed_over():
    turns = user(1, "I work at a bakery."), user(2, "The attic floods in spring.")
    passed_over, chosen = facts_of(*turns, claims=[Claim("The attic floods in spring.")])
    assert chosen.weight > passed_over.weight
