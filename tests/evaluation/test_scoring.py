from hypothesis import given, settings
from hypothesis import strategies as st

from turnfold.errors import BudgetExceeded
from turnfold.evaluation.built_in import FACTS
from turnfold.evaluation.methods import truncate
from turnfold.evaluation.planting import plant, plant_all
from turnfold.evaluation.samples import PlantedFact, Question, Sample
from turnfold.evaluation.scoring import Prompt
from turnfold.evaluation.wording import answer_score, mentions
from turnfold.memory.layout import line_of
from turnfold.messages.groups import group
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.recall.quoting import frame, quote
from turnfold.steps.facts import Fact

CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": {"name": "look"}}]}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "found"}
PIECES = {
    "user": [{"role": "user", "content": "Hello there."}],
    "assistant": [{"role": "assistant", "content": "Hello to you."}],
    "tools": [CALL, RESULT],
}
seeded = settings(max_examples=60, derandomize=True, deadline=None)
chats = st.lists(st.sampled_from(list(PIECES)), max_size=12).map(
    lambda names: turns([{"role": "system", "content": "Be kind."}, *(m for n in names for m in PIECES[n])])
)


def turns(messages):
    return [Turn(seq, message, tokens=count_message(message)) for seq, message in enumerate(messages, 1)]


def prompt(*texts):
    return Prompt.within(1000, lambda: [{"role": "user", "content": text} for text in texts])


def test_evidence_counts_only_when_its_whole_text_stands_in_one_message():
    context = prompt('3 Ann: She said "go"\nand left. Ünïcode', "half of a", "turn")
    assert context.recall(['She said "go"\nand left.', "half of a turn", "Ünïcode", "absent"]) == 0.5


def test_a_context_over_its_budget_scores_nothing_and_says_why():
    over = Prompt.within(50, lambda: [{"role": "user", "content": "word " * 100}])
    assert over.recall(["word"]) == 0
    assert "the budget is 50" in over.error


def test_a_refused_read_scores_nothing_and_says_why():
    def refuse():
        raise BudgetExceeded("too small")

    assert Prompt.within(50, refuse) == Prompt([], 0, "too small")


def test_a_fact_is_kept_in_other_words_but_not_as_part_of_a_word():
    assert prompt("The user has a Cashew allergy and 3740 dollars.").keeps(["cashews"])
    assert prompt("The user has 3740 dollars.").keeps(["3,740"])
    assert prompt("用户对花生过敏。").keeps(["花生"])
    assert not prompt("A paisley shirt; code QX7-44189.").keeps(["aisle", "QX7-4418"])


def test_a_fact_that_is_marked_as_replaced_is_not_kept():
    assert prompt(line_of(Fact("Ship it to Oslo.", 3, "user"))).keeps(["Oslo"])
    assert not prompt(line_of(Fact("Ship it to Oslo.", 3, "user", replaced_by=9))).keeps(["Oslo"])


def test_a_turn_number_does_not_pass_for_a_planted_value():
    recalled = frame([(1, quote(615, {"role": "user", "content": "Hi."}, "Hi."))], 9)
    assert not prompt(line_of(Fact("Hi.", 615, "user")), recalled).keeps(["615"])
    assert prompt("615 dollars: that is what I owe.").keeps(["615"])


def test_an_answer_scores_the_share_of_the_expected_words_that_it_holds():
    assert answer_score("It was on May 7, 2023.", ["7 May 2023"]) == 1
    assert answer_score("He did kickboxing.", ["Kickboxing and Taekwondo"]) == 0.5
    assert answer_score("I don't know the answer.", ["the Rockies"]) == 0
    assert answer_score("In Munich.", ["München", "Munich"]) == 1


def test_every_built_in_fact_holds_its_answer_and_no_question_gives_it_away():
    assert all(mentions(f.text, f.answers) and not mentions(f.question, f.answers) for f in FACTS)


def test_conversations_get_different_facts_and_none_that_they_already_hold():
    chat = turns([{"role": "user", "content": "I love a cashew."}] * 4)
    first, second = plant_all([Sample("a", chat), Sample("b", chat)], FACTS, 3)
    asked = [question.text for question in (*first.questions, *second.questions)]
    assert asked == [fact.question for fact in FACTS[1:7]]


def test_the_first_fact_is_turn_one_and_has_the_users_name():
    chat = turns([{"role": "assistant", "content": "Hi."}, {"role": "user", "name": "Ann", "content": "Hi."}])
    assert plant(Sample("a", chat), FACTS[:1]).turns[0].message == {
        "role": "user",
        "name": "Ann",
        "content": FACTS[0].text,
    }


@seeded
@given(chats, st.integers(0, 6))
def test_planting_keeps_every_turn_label_and_tool_exchange(chat, count):
    facts = [PlantedFact("code", f"Code {n}.", "Which?", (str(n),)) for n in range(count)]
    asked = [Question("What?", (), "other", (turn.seq,)) for turn in chat]
    planted = plant(Sample("a", chat, asked), facts)
    evidence = [planted.turns[q.evidence[0] - 1].message for q in planted.questions]
    has_user = any(turn.message["role"] == "user" for turn in chat)
    said = [{"role": "user", "content": fact.text} for fact in facts if has_user]
    assert evidence == [*said, *(turn.message for turn in chat)]
    assert [turn.seq for turn in planted.turns] == list(range(1, len(evidence) + 1))
    assert planted.turns[0] == chat[0]
    assert max(map(len, group(planted.turns))) <= 2


@seeded
@given(chats, st.integers(10, 120))
def test_truncation_keeps_the_system_prompt_and_the_newest_whole_groups_that_fit(chat, budget):
    first, *rest = kept = truncate(chat, budget)
    dropped = chat[1 : len(chat) - len(rest)]
    room = budget - sum(map(count_message, kept))
    assert first == chat[0].message
    assert rest == [turn.message for turn in chat[len(dropped) + 1 :]]
    assert rest[:1] != [RESULT]
    assert room >= 0
    assert not dropped or sum(turn.tokens for turn in group(dropped)[-1]) > room
