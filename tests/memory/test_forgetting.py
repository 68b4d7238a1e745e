import pytest

from tests.memory.talk import chat, folded, lines, users
from tests.support.chats import assistant, user
from tests.support.model import Reply
from turnfold.storage.requeue import rebuild

PADDING = [user("Go on."), assistant("Ok.")] * 11


@pytest.mark.parametrize(
    ("said", "request_", "gone"),
    [
        ("I am diabetic.", "Please forget that I am diabetic.", "diabet"),
        ("I am diabetic.", "Delete that from your memory.", "diabet"),
        ("I am diabetic.", "Forget that.", "diabet"),
        ("I was diagnosed with diabetes last year.", "Erase what I told you about my diabetes.", "diabet"),
        ("I live at 12 Elm Street.", "Please forget my address.", "Elm"),
        ("I take lithium every day.", "I'd rather you didn't keep what I said about lithium.", "lithium"),
        ("My salary is $84,000.", "oops, please don't keep that. wipe it from your memory", "84,000"),
        ("My salary is $84,000.", "Wipe that from your memory, mate.", "84,000"),
        ("Soy diabética.", "Quita eso de tu memoria.", "diab"),
        ("我有糖尿病。", "刚才那条别记了。", "糖尿病"),
        ("Soy diabética.", "Por favor, olvida que soy diabética.", "diab"),
        ("Ich habe Diabetes.", "Lösche das bitte aus deinem Gedächtnis.", "Diabet"),
        ("Ich habe Diabetes.", "Bitte vergiss, dass ich Diabetes habe.", "Diabet"),
        ("我有糖尿病。", "请忘记我有糖尿病。", "糖尿病"),
        ("我有糖尿病。", "把刚才那个从你的记忆里删掉。", "糖尿病"),
    ],
)
def test_what_the_user_withdraws_leaves_the_facts_and_the_summary(said, request_, gone):
    turns = chat("I'm allergic to peanuts.", "Noted.", said, f"I see: {said}", request_, "Done.")
    assert gone in folded(turns[:4])
    assert gone not in folded(turns)
    assert lines(turns) == ["#1 user: I'm allergic to peanuts."]


@pytest.mark.parametrize(
    "text",
    [
        "Don't forget that I'm allergic to peanuts.",
        "I always forget my keys.",
        "Delete the second paragraph.",
        "Forget that I'm allergic to cats.",
        'My friend said "forget that I am allergic to peanuts" as a joke.',
    ],
)
def test_other_talk_of_forgetting_withdraws_nothing(text):
    assert "#1 user: I'm allergic to peanuts." in lines(users("I'm allergic to peanuts.", text))


def test_the_rest_of_a_sentence_stays_and_so_does_what_is_said_again():
    turns = users(
        "My name is Ada and I am diabetic.", "Forget that I am diabetic.", "I am diabetic after all."
    )
    assert lines(turns[:4]) == ["#1 user: My name is Ada"]
    assert lines(turns)[1:] == ["#5 user: I am diabetic after all."]


def add(tf, *messages):
    tf.append("c", [*messages, *PADDING])
    tf.wait("c", timeout=30)


def everything_shown(tf, query):
    facts = [fact.text for fact in tf.facts("c") if not fact.withdrawn_in]
    return repr([tf.context("c", query=query).messages, tf.search("c", query), facts])


def test_it_leaves_a_models_summary_and_recall_for_good_but_comes_back_with_a_rewind(tf, start_worker, model):
    model.script = lambda _: Reply(summary="The user has diabetes. They grow leeks.")
    start_worker()
    add(tf, user("I am diabetic. I grow leeks."), assistant("Diabetes needs care."))
    assert "I am diabetic." in everything_shown(tf, "diabetic leeks")
    model.script = lambda _: Reply(summary="The user asked to forget being diabetic. They grow leeks.")
    add(tf, user("Please forget that I am diabetic."), assistant("Your diabetes is forgotten."))
    for _ in range(2):
        assert "iabet" not in everything_shown(tf, "diabetic leeks")
        assert "They grow leeks." in tf.context("c").summary
        assert "1 user: I grow leeks." in tf.context("c", query="leeks").messages[-3]["content"]
        tf.run(rebuild(["c"]))
        tf.wait("c", timeout=30)
    assert tf.history("c")[0].message == user("I am diabetic. I grow leeks.")
    tf.rewind("c", 24)
    tf.wait("c", timeout=30)
    assert "I am diabetic." in everything_shown(tf, "diabetic")


def test_that_means_the_turn_before_even_where_a_fold_ends_between_them(tf, start_worker):
    start_worker(TURNFOLD_MODEL="local")
    tf.append(
        "c",
        [
            *PADDING[:10],
            user("I was at the casino."),
            assistant("Ok."),
            user("Delete that from your memory."),
            *PADDING[1:10],
        ],
    )
    tf.wait("c", timeout=30)
    assert tf.context("c").summarized_through == 12
    add(tf)
    assert "casino" not in everything_shown(tf, "casino")


def test_what_only_a_model_understood_stays_withdrawn_in_a_rebuild_without_it(tf, start_worker, model):
    said = "I support the Green party."
    model.queue(Reply(summary="They chatted.", lists={"withdrawn": [said]}))
    start_worker()
    add(tf, user(said), assistant("Ok."), user("Please forget my politics."), assistant("Ok."))
    assert "Green" not in everything_shown(tf, "Green party")
    tf.run(rebuild(["c"]))
    tf.wait("c", timeout=30)
    assert len(model.requests) == 2
    assert "Green" not in everything_shown(tf, "Green party")
