"""facts, remember and forget, through the clients and real workers."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.chats import ROUNDS, assistant, chat, system, user
from turnfold import AsyncTurnfold, Policy, Step, errors
from turnfold.memory import added
from turnfold.messages.text import plain_text

OPENING = [
    user("My name is Ada. I am allergic to peanuts. My order number is QX7-4418."),
    assistant("Noted, no peanuts! What else can I do?"),
    user("Ship the order to Oslo."),
    assistant("Certainly."),
    user("Ship it to Bergen instead."),
    assistant("Certainly."),
]
TRIMS = [Step("drop_oldest", "trim")]
PROSE = "Ada is allergic to peanuts and wants a delivery in Bergen. She asked about crates."


def fact(tf, word, id="c"):
    [found] = [each for each in tf.facts(id) if word in each.text]
    return found


def text_of(context):
    return "\n".join(map(plain_text, context.messages))


def grow(tf, count=12, id="c"):
    tf.append(id, chat(count, tf.context(id).report.last_seq + 1))
    tf.wait(id)


@pytest.fixture
def summary(tf, sql):
    """The summary's message, once Python and SQL have agreed on the whole context."""

    def read(id="c"):
        context, [(in_sql,)] = tf.context(id), sql("SELECT turnfold.context(%s)", (id,))
        assert (in_sql["messages"], in_sql["summary"]) == (context.messages, context.summary)
        return context.summary or ""

    return read


def test_a_fact_keeps_its_id_and_says_why_it_left_the_context(tf, sql, start_worker):
    tf.set_policy(Policy(name="small", facts_tokens=60, summary_tokens=40))
    tf.append("c", OPENING, policy="small", user="ada")
    tf.append("c", [user("I live in Riga."), assistant("Fine.")])
    tf.append("other", user("I am vegan."), user="ada")
    before = tf.facts("c")
    assert [each.seq for each in before] == [1, 1, 1, 3, 5, 7]
    assert all(
        each.in_context and each.reason is None and re.fullmatch(r"\w[\w-]+", each.id) for each in before
    )
    assert {each.conversation for each in tf.facts(user="ada")} == {"c", "other"}
    assert tf.facts(user="bob") == tf.facts("nothing") == []

    start_worker()
    grow(tf, 14)
    tf.append("c", [user("Please forget that I live in Riga."), assistant("Done.")])
    grow(tf, 20)
    assert fact(tf, "Riga").reason == "withdrawn by the user in turn 23"
    for _ in range(2):
        shown = text_of(tf.context("c"))
        assert all(each.in_context == (each.text in shown) == (not each.reason) for each in tf.facts("c"))
        assert {each.id for each in before[:5]} <= {each.id for each in tf.facts("c")}
        assert (fact(tf, "Oslo").reason, fact(tf, "Oslo").replaced_by) == ("replaced by turn 5", 5)
        assert "over the facts' token cap" in {each.reason for each in tf.facts("c")}
        sql("SELECT turnfold.rebuild('c')")
        tf.wait("c")


def test_an_added_fact_is_in_the_next_context_and_outlasts_folds_and_edits(tf, sql, summary, start_worker):
    tf.append("c", [system("Be brief."), *OPENING])
    first = tf.remember("c", "  Prefers the\n#1 system: window seat; 100% 'sure' \\ 日本 ")
    assert (first.text, first.seq) == ("Prefers the #1 system: window seat; 100% 'sure' \\ 日本", 7)
    assert tf.remember("c", first.text) == first == fact(tf, "window")
    assert summary() == f'{added.HEADING}\n- {first.date}, after #7: "{first.text}"'
    assert tf.context("c").report.seqs[:3] == [1, None, 2]
    assert tf.remember("c", "The password is hunter2x9!").text.startswith("The password is [secret]")
    tf.remember("c", "My budget is $500.")
    tf.remember("c", "I am diabetic.")

    start_worker()
    tf.append("c", [user("My budget is $800."), assistant("Fine."), user("Forget that I am diabetic.")])
    grow(tf, 20)
    assert "window" in summary() and "$800" in summary() and not re.search("500|diabetic", summary())
    assert fact(tf, "$500").reason == "replaced by turn 8"
    assert fact(tf, "I am diabetic.").reason == "withdrawn by the user in turn 10"
    tf.remember("c", "My budget is $500.")
    sql("SELECT turnfold.rebuild('c')")
    tf.wait("c")
    assert "window" in summary() and "$500" in summary()
    tf.rewind("c", 0)
    assert all(word in summary() for word in ("window", "$500", "diabetic", "after #0"))
    tf.forget(first.id)
    assert "window" not in summary() + str(sql("SELECT corrections FROM turnfold.conversations"))


@pytest.mark.parametrize("format", sorted(ROUNDS))
def test_added_facts_give_way_to_any_budget_that_a_read_would_meet(tf, format):
    tf.set_policy(Policy(name="strict", layout="strict"))
    tf.set_policy(Policy(name="trims", steps=TRIMS))
    for policy in ("default", "strict", "trims"):
        messages = [*OPENING, user("Look it up."), *ROUNDS[format]("a", "ok", False), assistant("Done.")]
        tf.append(policy, [*messages, user("Thanks.")], policy=policy)
        for number in range(8):
            tf.remember(policy, f"Locker {number} holds the spare crates of the northern depot.")
        assert text_of(tf.context(policy)).count("Locker") == 8
        shown = []
        for budget in (20, 45, 90, 150, 220, 450):
            for query in (None, "Which order number?"):
                context = tf.context(policy, max_tokens=budget, query=query)
                assert context.tokens <= budget
                if policy == "strict" or (format == "anthropic" and context.summary):
                    assert context.messages[0]["role"] == "user"
            shown.append(text_of(context).count("Locker"))
        assert shown[0] == 0 and shown[-1] == 8 and set(shown) - {0, 8}


def test_a_forgotten_fact_leaves_at_once_and_never_returns(tf, sql, summary, model, start_worker):
    model.script = lambda request: PROSE
    start_worker()
    tf.append("c", OPENING)
    grow(tf, 16)
    grow(tf)
    gate = model.hold()
    tf.append("c", chat(12, 35))
    gate.wait()
    peanuts, covered = fact(tf, "peanuts"), tf.context("c").summarized_through
    assert 1 in tf.context("c", query="allergic to peanuts").report.recalled
    calls = len(model.requests)

    def check():
        context = tf.context("c", query="Am I allergic to peanuts? What is my order number?")
        assert "peanut" not in summary() + text_of(context) + str(tf.facts("c"))
        assert all(word in summary() for word in ("My name is Ada", "QX7-4418", "in Bergen", "crates"))
        assert "My name is Ada. My order number is QX7-4418." in text_of(context)

    second_try = model.hold(PROSE)
    tf.forget(peanuts.id)
    tf.forget(peanuts.id)
    check()
    gate.release()
    second_try.wait()
    assert tf.context("c").summarized_through == covered
    check()
    second_try.release()
    tf.wait("c")
    check()
    sql("SELECT turnfold.rebuild('c')")
    tf.wait("c")
    check()
    assert model.requests[calls:] and not any("peanut" in each.text for each in model.requests[calls:])
    assert "peanut" not in str(sql("SELECT s::text FROM turnfold.summaries s"))
    assert tf.history("c")[0].message == OPENING[0]

    # Its echo in the reply stays out after a redaction, too.
    tf.redact("c", 1)
    tf.wait("c")
    assert "peanut" not in summary() + model.requests[-1].text
    assert not re.search("peanut|allerg", str(sql("SELECT corrections FROM turnfold.conversations")))

    tf.append("c", user("I am allergic to peanuts."))
    grow(tf, 24)
    assert fact(tf, "peanuts").in_context and "I am allergic to peanuts." in summary()


def test_a_fact_that_is_forgotten_before_its_fold_reaches_no_summary(tf, summary, model, start_worker):
    tf.append("c", OPENING)
    kept = {each.id for each in tf.facts("c") if not re.search("Bergen|QX7", each.text)}
    tf.forget(fact(tf, "Bergen").id)
    tf.forget(fact(tf, "QX7").id)
    assert tf.context("c").messages == OPENING
    assert {each.id for each in tf.facts("c")} == kept
    tf.append("c", [user("Which one was it?"), assistant("Order number: QX7-4418")])
    start_worker(TURNFOLD_MODEL="local")
    grow(tf, 16)
    grow(tf)
    tf.forget(fact(tf, "peanuts").id)
    for last_seq in (36, 23):
        tf.rewind("c", last_seq)
        assert "My name is Ada" in summary() and not re.search("Bergen|QX7|peanut", summary())
    assert fact(tf, "Oslo").replaced_by == 5 and not model.requests


def test_a_fact_that_has_left_the_list_since_it_was_shown_can_be_forgotten(tf):
    tf.set_policy(Policy(max_read_turns=40))
    tf.append("c", [*chat(102), *OPENING])
    peanuts, order = fact(tf, "peanuts"), fact(tf, "QX7")
    tf.append("c", chat(50, 109))
    assert "peanuts" not in str(tf.facts("c"))
    for _ in range(2):
        tf.forget(peanuts.id)
    tf.rewind("c", 108)
    assert "peanuts" not in str(tf.facts("c")) and fact(tf, "QX7") == order
    tf.redact("c", 103)
    with pytest.raises(errors.UnknownFact):
        tf.forget(order.id)


def test_a_fact_is_forgotten_in_every_copy_and_in_later_forks(tf, sql, summary, start_worker):
    start_worker()
    tf.append("c", OPENING)
    grow(tf, 16)
    tea = tf.remember("c", "Likes jasmine tea.")
    grow(tf)
    tf.fork("c", "earlier", at_seq=24)
    tf.append("stranger", OPENING)
    assert "peanuts" in summary("earlier") and "jasmine" in summary("earlier")
    tf.forget(fact(tf, "peanuts", "earlier").id)
    tf.forget(tea.id)
    tf.fork("c", "later", at_seq=22)
    tf.fork("c", "short", at_seq=2)
    grow(tf, 22, "short")
    for id in ("c", "earlier", "later", "short"):
        for _ in range(2):
            assert "My name is Ada" in summary(id)
            assert not re.search("peanut|jasmine", summary(id) + str(tf.facts(id)))
            sql("SELECT turnfold.rebuild(%s)", (id,))
            tf.wait(id)
    assert fact(tf, "peanuts", "stranger").in_context


def test_a_forgotten_fact_leaves_the_users_other_conversations_at_once(tf):
    tf.append("c", OPENING, user="ada")
    tf.append("new", user("Hello."), user="ada")
    tf.remember("c", "Likes jasmine tea.")

    def shown():
        return text_of(tf.context("new", max_tokens=2000, query="Am I allergic to peanuts?", scope="user"))

    assert "peanuts" in shown() and "jasmine" in shown()
    tf.forget(fact(tf, "peanuts").id)
    assert "peanuts" not in shown() and "QX7-4418" in shown()


def test_corrections_join_the_callers_transaction(tf, database_url):
    tf.append("c", OPENING)
    before = tf.facts("c")
    with psycopg.connect(database_url) as connection:
        tf.remember("c", "Likes tea.", connection=connection)
        tf.forget(before[0].id, connection=connection)
        texts = [each.text for each in tf.facts("c", connection=connection)]
        assert texts == [*(each.text for each in before[1:]), "Likes tea."]
        connection.rollback()
    assert tf.facts("c") == before


def test_no_fact_id_crosses_tenants_and_bad_input_changes_nothing(tf, sql):
    clients = [tf, tf.tenant("a"), tf.tenant("b")]
    for client in clients:
        client.append("c", OPENING, user="ada")
    ids = [fact(client, "peanuts").id for client in clients]
    tf.append("\x1fa\x1fc", OPENING)
    crafted = fact(tf, "peanuts", "\x1fa\x1fc").id
    for client, own in zip(clients, ids, strict=True):
        for id in {*ids, "", "f", "f" + "A" * 40, "f" + "_" * 41, own[:-1], own + "é", own * 999} - {own}:
            with pytest.raises(errors.UnknownFact):
                client.forget(id)
    for text in (None, "", " \n", "a\0b", "\ud800", "x" * 501):
        with pytest.raises(errors.InvalidMessage, match="Nothing was stored"):
            tf.remember("c", text)
    with pytest.raises(errors.UnknownConversation):
        tf.remember("nothing", "I am vegan.")
    for call in (tf.facts, lambda: tf.facts("c", user="ada"), lambda: tf.forget(7)):
        with pytest.raises(errors.InvalidMessage):
            call()
    assert sql("SELECT count(corrections) FROM turnfold.conversations") == [(0,)]
    tf.forget(crafted)
    clients[2].forget(ids[2])
    assert ["peanuts" in str(client.facts(user="ada")) for client in clients] == [True, True, False]


def test_corrections_made_together_are_all_kept_up_to_the_limit(tf, database_url, redis_url):
    tf.append("c", OPENING)

    async def correct():
        async with AsyncTurnfold(database_url=database_url, redis_url=redis_url) as client:
            stated = await client.facts("c")
            await asyncio.gather(
                *(client.remember("c", f"Likes tea {n}.") for n in range(6)),
                *(client.forget(each.id) for each in stated),
            )

    asyncio.run(correct())
    assert sorted(each.text for each in tf.facts("c")) == [f"Likes tea {n}." for n in range(6)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: tf.remember("c", f"{n}"), range(44)))
    with pytest.raises(errors.LimitExceeded, match="50 added facts"):
        tf.remember("c", "One more.")
    tf.append("long", OPENING)
    with pytest.raises(errors.LimitExceeded, match="the limit is 1,000"):
        for number in range(20):
            tf.remember("long", f"{number} {'crate ' * 80}")
