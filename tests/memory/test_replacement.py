import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.memory.talk import assistant, facts_of, folded, lines, user, users
from turnfold import Policy
from turnfold.memory.carry import Memory, remember
from turnfold.memory.layout import render_facts
from turnfold.memory.replacement import Glance, Subject, may_bear_on, may_change, replaces
from turnfold.memory.statements import judge
from turnfold.steps.facts import Claim

NO_FACTS = Policy(facts_tokens=0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Please ship the order to Oslo.", "Actually, ship it to Bergen instead."),
        ("Ship to Oslo.", "To Bergen instead."),
        ("Ship it to Oslo.", "Make that Bergen instead."),
        ("Send the parcel to Oslo, please.", "Change of plan: deliver it to Bergen, not Oslo."),
        ("My budget is $500.", "My budget is $800."),
        ("I live in Leeds.", "I moved to York last month."),
        ("Never use tables.", "You can use tables now."),
        ("Always answer in French.", "Answer in German instead."),
        ("The meeting is on Tuesday.", "The meeting was moved to Friday."),
        ("My door code is 4417.", "My door code is now 9921."),
        ("I'm vegetarian.", "I'm no longer vegetarian."),
        ("We decided to use MySQL.", "Let's switch from MySQL to Postgres."),
        ("我的地址是北京市朝阳路12号。", "我的地址改成上海市南京路8号。"),
        ("请把包裹寄到北京。", "请把包裹改寄到上海。"),
        ("Envia o pedido para Lisboa.", "Envia para o Porto em vez de Lisboa."),
        ("My name is Ada.", "Sorry, my name is Ida."),
        ("I want the order shipped to Oslo.", "Could you ship it to Bergen instead?"),
        ("Ship the order to Oslo.", "Don't ship to Oslo anymore, send it to Bergen."),
        ("The delivery address is 12 Elm Street.", "Correction: the delivery address is 14 Elm Street."),
        ("I'm allergic to peanuts.", "Correction: I'm allergic to cashews, not peanuts."),
        ("please ship my order to oslo", "actually ship it to bergen instead"),
        ("Ship my order to Oslo.", "Please change the shipping destination to Bergen."),
        ("My flight is at 9am.", "Actually my flight is at 11am."),
        ("Schedule it for one pm.", "No, change it to a quarter to 6."),
        ("Mi presupuesto es de 500 euros.", "Mi presupuesto es de 800 euros."),
        ("Schick das Paket nach Oslo.", "Schick das Paket stattdessen nach Bergen."),
    ],
)
def test_a_change_that_the_text_shows_replaces_the_old_fact(old, new):
    (before,) = facts_of(user(3, old))
    (carried, _), changed, *_ = remember(Memory((before,)), [user(40, new)])
    assert [(fact.text, fact.replaced_by) for fact in carried] == [(old, 40), (new, None)]
    assert changed == carried
    assert carried[1].weight >= before.weight


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I'm allergic to peanuts.", "Actually, I'm allergic to shellfish."),
        ("I'm allergic to peanuts.", "I used almonds instead of peanuts in the cake."),
        ("My door code is 4417.", "My locker code is now 9921."),
        ("My name is Ada.", "My dog's name is Rex."),
        ("Ship to Oslo.", "I went to Bergen instead."),
        ("Never use tables.", "Use bullet lists instead of tables."),
        ("My order number is 55512.", "My order number is 77713."),
        ("Ship to Oslo.", "Also ship one to Bergen."),
        ("My name is Ada and ship it to Oslo.", "Ship it to Bergen instead."),
        ("I live in Leeds.", "My sister moved to York."),
        ("Ship to Oslo.", "Maybe ship to Bergen instead?"),
        ("I don't eat meat.", "I no longer eat meat."),
        ("Ship the sofa to Oslo.", "Ship the lamp to Bergen instead."),
        ("Never use tables.", "You can't use tables anymore."),
        ("My name is Ada.", "The name is Bluebird."),
        ("Never use tables.", "Now you can see why I hate tables."),
        ("My sister lives in Tromsø.", "My brother now lives in Bodø."),
        ("My name is Ada.", "My last name is Quist."),
        ("My name is Ada.", "My name is hard to spell."),
        ("My budget is $500.", "My budget is rather tight."),
        ("My email is ada@example.org.", "The email is bo@example.net."),
        ("My budget for the hotel is $500.", "My budget for the flights is $800."),
        ("My hotel budget is $500.", "My flight budget is now $800."),
        ("I live in Riga.", "My sister now lives in Tartu instead."),
        ("My sister lives in Tartu.", "I now live in Riga instead."),
        ("I live in Riga.", "She now lives in Tartu instead."),
        ("My name is Ingrid.", "My name is Pavel."),
        ("My name is Ingrid.", 'The caller said: "Hello. My name is Pavel."'),
        ("My name is Ingrid.", "Translate into German:\n\nMy name is Pavel."),
        ("My budget is $500.", "Imagine I won the lottery. My budget is $50,000."),
        ("Vivo en Riga.", "Mi hermana ahora vive en Tartu."),
        ("Schick das Sofa nach Oslo.", "Schick die Lampe stattdessen nach Bergen."),
        ("我的酒店预算是500元。", "我的机票预算是800元。"),
    ],
)
def test_a_statement_that_can_hold_beside_the_old_one_replaces_nothing(old, new):
    facts = facts_of(user(3, old), user(40, new))
    assert facts[0].text == old
    assert facts[0].replaced_by is None


def test_the_assistant_cannot_replace_the_users_fact():
    said = "Ship it to Bergen instead."
    facts = facts_of(user(3, "Ship it to Oslo."), assistant(4, said), claims=[Claim(said, 4, replaces=3)])
    assert [(fact.role, fact.replaced_by) for fact in facts] == [("user", None)]


def test_one_participant_cannot_replace_anothers_fact():
    facts = facts_of(user(1, "I live in Leeds.", name="Ann"), user(2, "I live in York.", name="Bo"))
    assert [fact.replaced_by for fact in facts] == [None, None]


def test_a_models_word_alone_replaces_nothing():
    said = "My locker is number 212."
    facts = facts_of(user(1, "I'm allergic to peanuts."), user(2, said), claims=[Claim(said, replaces=1)])
    assert [fact.replaced_by for fact in facts] == [None, None]


def test_a_models_hint_settles_a_change_that_the_wording_leaves_open():
    turns = user(1, "The workshop is in Lyon."), user(9, "The workshop will be held in Nantes.")
    assert facts_of(*turns)[0].replaced_by is None
    assert (
        facts_of(*turns, claims=[Claim("The workshop will be held in Nantes.", replaces=1)])[0].replaced_by
        == 9
    )


def test_a_change_that_fits_two_facts_equally_replaces_neither():
    facts = facts_of(
        user(1, "Ship it to Oslo."), user(2, "Ship it to Bodø."), user(3, "Ship it to Bergen instead.")
    )
    assert [fact.replaced_by for fact in facts] == [None, None, None]


def test_a_change_replaces_every_restatement_of_the_old_value():
    said = ("Ship it to Oslo.", "Please send the order to Oslo.", "Ship it to Bergen instead.")
    assert [f.replaced_by for f in facts_of(*map(user, (1, 2, 3), said))] == [3, 3, None]


def test_going_back_to_an_earlier_value_makes_it_current_again():
    facts = facts_of(*(user(n, f"My budget is ${amount}.") for n, amount in enumerate((500, 800, 500), 1)))
    assert [fact.replaced_by for fact in facts] == [2, 3, None]


def test_a_replaced_fact_is_marked_and_is_the_first_to_go():
    facts = facts_of(
        user(1, "My budget is $500."), user(2, "I play the cello."), user(3, "My budget is $800.")
    )
    assert "#1 user (replaced by #3): My budget is $500." in render_facts(facts, 400)
    shorter = render_facts(facts, len(render_facts(facts, 400)) - 1, count=len)
    assert "$500" not in shorter
    assert "$800" in shorter
    assert "cello" in shorter


def test_a_supposition_left_open_in_the_turn_before_replaces_nothing():
    shown = lines(users("My budget is $500.", "Imagine I won the lottery.", "My budget is $50,000."))
    assert shown == [
        "#1 user: My budget is $500.",
        "#5 user: Imagine I won the lottery. … My budget is $50,000.",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Book a table for four people in Leeds on Friday.", "Can you try Sunday?"),
        ("Set my alarm for 6:30 and call it Gym.", "No, 7:15."),
        ("Send $40 to Maria.", "Wait, it should go to Tom."),
        ("Reserva una mesa en Sevilla para el lunes.", "Mejor el martes."),
        ("Buch mir bitte ein Hotel in Bonn für Montag.", "Nein, lieber Dienstag."),
        ("帮我订明天下午三点的会议室。", "不对，改成五点。"),
    ],
)
def test_an_old_value_is_never_shown_alone_at_any_cap(old, new):
    facts = facts_of(*users("My name is Ada.", old, new, "Never use tables."))
    blocks = [render_facts(facts, cap) for cap in range(20, 140)]
    assert old in blocks[-1]
    assert all(new in block for block in blocks if old in block)
    assert all(
        new in text
        for cap in (40, 60, 300)
        if old in (text := folded(users(old, new), summary_tokens=cap, policy=NO_FACTS))
    )


@pytest.mark.parametrize(
    ("old", "later"),
    [
        ("I'm allergic to peanuts.", "Actually I'm allergic to cashews, not just peanuts."),
        ("I'm allergic to peanuts.", "Actually, my son is not allergic to peanuts."),
        ("My budget is $500.", "My budget is not $800."),
        ("My budget is $500.", "My budget was $300."),
        ("I live in Leeds.", "Purely in theory. I live in Dubai. What tax would I pay?"),
        ("My budget is $500.", "Is my budget $800?"),
        ("I need a hotel in Rome. My budget is $500.", "Now the flights. My budget is $800."),
    ],
)
def test_only_an_assertion_about_the_same_thing_replaces(old, later):
    shown = lines(users(old, later))
    assert shown[0].startswith("#1 user: ")
    assert not any("replaced" in line for line in shown)


OPENINGS = ("", "Actually, ", "No, ", "Correction: ", "Also ", "I moved, so ")
SUBJECTS = ("my budget is", "ship it to", "I live in", "my son is not in", "make it", "book a quiet hotel in")
VALUES = ("$500", "Oslo", "Bergen instead", "Friday", "peanuts, not figs", "7 pm now")
statements = st.builds("{}{} {}.".format, *map(st.sampled_from, (OPENINGS, SUBJECTS, VALUES)))


@settings(max_examples=400, deadline=None, derandomize=True)
@given(statements, statements, st.sampled_from([2, 10, 40]))
def test_the_quick_test_passes_over_no_change(before, after, apart):
    old, new = Subject(judge(before)), Subject(judge(after))
    if replaces(new, old) or may_change(new, old, apart, same_day=True):
        assert may_bear_on(new, Glance(before), apart)
