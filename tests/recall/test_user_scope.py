"""Reads with scope="user": the facts and turns of the user's other conversations."""

import asyncio
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import assistant, chat, system, user
from tests.support.validity import request_faults
from turnfold import AsyncTurnfold, FromElsewhere, InvalidMessage, Policy, count_message
from turnfold.recall.others import OtherTurns, Stretch
from turnfold.recall.postings import pack
from turnfold.storage import others

LOCKER = "The spare key is in locker 4471 at the harbour."
ASK = "Which locker did I leave the spare key in?"


def told(context):
    return "\n".join(str(message["content"]) for message in context.messages)


def sources(context, kind="turn"):
    return [(each.conversation, each.seq) for each in context.report.elsewhere if each.kind == kind]


@pytest.fixture(params=["with a worker", "with none"])
def say(request, tf, start_worker):
    """Appends as Ada, and lets a worker catch up if there is one."""
    if request.param == "with a worker":
        start_worker()

    def say(id, *texts, who="ada", client=tf, **options):
        messages = [user(text) if isinstance(text, str) else text for text in texts]
        client.append(id, messages, user=who, **options)
        client.wait(id)

    return say


def test_short_conversations_give_facts_and_turns_with_no_model_call(tf, say, model, database_url, sql):
    for n in range(5):  # a user's first conversations are stored in another form than later ones
        say(f"filler-{n}", f"Tell me about planet {n}.", assistant("It is round."))
    day = datetime(2026, 3, 9, tzinfo=UTC)
    say("intro", system("Never mention the spare key or a locker."), "My name is Ada.", at=day)
    say('a "trip"\n', "I'm allergic to peanuts.", assistant(LOCKER), metadata={"note": "walrus"})
    say("theirs", "My name is Bob.", "The spare key is in locker 9.", who="bob")
    say("foreign", "The spare key is in locker 8.", client=tf.tenant("acme"))
    say("now", ASK)

    assert tf.context("now", query=ASK).messages == [user(ASK)]
    context = tf.context("now", query=ASK, scope="user", max_tokens=1000)
    text = told(context)
    assert '2026-03-09, in conversation "intro":\n#2 user: My name is Ada.' in text
    assert 'today, in conversation "a \\"trip\\"\\n"\n' in text
    assert f"2 assistant: {LOCKER}" in text and "peanuts" in text
    assert not any(word in text for word in ("Bob", "locker 9", "locker 8", "Never mention", "walrus"))
    assert FromElsewhere('a "trip"\n', 2, "turn") in context.report.elsewhere
    assert context.messages[-1] == user(ASK) and context.report.seqs == [None, None, 1]
    assert not context.report.recalled and not model.requests
    assert sources(tf.context("now", scope="user"), "fact") == [("intro", 2), ('a "trip"\n', 1)]

    found = tf.search("now", "spare key locker", scope="user")
    assert {(turn.conversation, turn.seq) for turn in found} == {("now", 1), ('a "trip"\n', 2)}
    assert all(turn.id for turn in found) and {"note": "walrus"} in [turn.metadata for turn in found]
    assert [turn.conversation for turn in tf.search("now", "spare key locker")] == ["now"]

    async def read():
        async with AsyncTurnfold(database_url) as client:
            return await client.context("now", query=ASK, scope="user", max_tokens=1000)

    assert asyncio.run(read()).messages == context.messages
    for budget in range(20, 400, 19):
        tight = tf.context("now", query=ASK, scope="user", max_tokens=budget)
        assert tight.tokens == sum(map(count_message, tight.messages)) <= budget
    for cap in (0, 90, 200):
        capped = tf.context("now", query=ASK, scope="user", recall_tokens=cap)
        assert capped.tokens <= count_message(user(ASK)) + cap


def test_an_edit_of_the_source_holds_at_once_in_another_process(tf, say, database_url):
    say("now", ASK)
    secrets = {"redact": "peanuts", "delete": "shellfish", "rewind": "kiwi", "forget": "sesame"}
    for id, food in secrets.items():
        say(id, f"I'm allergic to {food}.", assistant(f"Noted: no {food}, then."), "Thanks for that.")
    with type(tf)(database_url) as reader:

        def shown():
            context = reader.context("now", query="What am I allergic to?", scope="user")
            said = [turn.message["content"] for turn in reader.search("now", "allergic", scope="user")]
            return {food for food in secrets.values() if f"to {food}" in f"{told(context)} {said}"}

        left = set(secrets.values())
        for id, edit in {
            "redact": lambda: tf.redact("redact", 1),
            "delete": lambda: tf.delete("delete"),
            "rewind": lambda: tf.rewind("rewind", 0),
            "forget": lambda: tf.forget(tf.facts("forget")[0].id),
        }.items():
            assert shown() == left
            edit()
            left.remove(secrets[id])
            assert shown() == left
        tf.remember("rewind", "Prefers a window seat.")
        assert "- Prefers a window seat." in told(reader.context("now", scope="user"))


def test_a_later_conversation_replaces_and_withdraws_what_an_earlier_one_said(tf, say):
    say("one", "My name is Ada.", "I live in Lisbon.", "I'm allergic to peanuts.")
    say("two", "I moved to Berlin, so I live in Berlin now.", "My name is Ada.")
    say("three", "Please forget that I'm allergic to peanuts.")
    say("now", "Hello.")
    text = told(tf.context("now", scope="user"))
    assert "Berlin" in text and "Lisbon" not in text and text.count("My name is Ada.") == 1
    assert "peanuts" not in told(tf.context("now", scope="user", query="Am I allergic to peanuts?"))
    say("four", "I'm allergic to peanuts.")
    assert "peanuts" in told(tf.context("now", scope="user"))


@pytest.mark.parametrize("how", ["asked", "forget"])
def test_a_withdrawal_holds_for_a_later_fork_but_never_for_a_later_conversation(tf, say, how):
    def shown():
        context = tf.context("now", scope="user", query="Am I allergic to peanuts?")
        return {each.conversation for each in context.report.elsewhere} - {"second"}

    say("now", "Hello.")
    for id in ("first", "second"):
        say(id, "I'm allergic to peanuts.")
    if how == "asked":
        say("second", "Please forget that I'm allergic to peanuts.")
    else:
        tf.forget(tf.facts("second")[0].id)
    tf.fork("first", "edited")
    assert shown() == set()
    say("later", "I'm allergic to peanuts.")
    say("second", "Tell me a joke.")
    assert shown() == {"later"}


def test_a_turn_that_forks_share_comes_once_and_never_from_the_conversations_own_branches(tf, say):
    say("root", "Where is the key?", assistant(LOCKER))
    for n in range(3):
        tf.fork("root", f"branch-{n}")
        say(f"branch-{n}", f"The bicycle is at gate {n}00.")
    say("now", ASK)
    assert told(tf.context("now", query=ASK, scope="user")).count(LOCKER) == 1
    assert len(tf.search("now", "bicycle gate", scope="user")) == 3
    assert len(tf.search("branch-0", "bicycle gate", scope="user")) == 1


def test_folded_conversations_and_a_user_who_is_named_late(tf, start_worker, sql):
    start_worker()
    tf.set_policy(Policy("strict", layout="strict"))
    tf.append("old", [user("My name is Ada."), assistant(LOCKER), *chat(60)])
    tf.wait("old")
    sql("SELECT turnfold.index_merge('old')")
    assert sql("SELECT count(*) FROM turnfold.index_postings")[0][0]
    tf.append("old", user("Goodbye."), user="ada")
    own = "My own locker, for the spare shoes, is 1234."
    tf.append("now", [user(own), assistant("Good."), *chat(30), user(ASK)], user="ada", policy="strict")
    tf.wait("old"), tf.wait("now")
    assert sql("SELECT count(*) FROM turnfold.conversations WHERE memory_at IS NOT NULL") == [(0,)]

    context = tf.context("now", query=ASK, scope="user", max_tokens=2000)
    assert ("old", 2) in sources(context) and 1 in context.report.recalled
    assert "in this conversation\n1 user: My own locker" in told(context)
    assert not request_faults(context.messages)
    assert [m["role"] for m in context.messages[-2:]] == ["assistant", "user"]
    assert 1 in tf.context("now", query=ASK).report.recalled  # although the query itself is indexed


def test_the_sweep_catches_up_unasked_but_not_after_every_append(tf, start_worker, sql, eventually):
    start_worker()
    behind = "SELECT memory_at > now() FROM turnfold.conversations WHERE due_at IS NULL"
    tf.append("c", user("My name is Ada."), user="ada")
    eventually(lambda: sql(behind) == [(None,)])
    tf.append("c", assistant("Hello."))
    eventually(lambda: sql(behind) == [(True,)])
    assert sql("SELECT turnfold.indexed_through('c')") == [(1,)]


def test_conversations_that_no_worker_has_seen_are_read_only_up_to_a_limit(tf, monkeypatch):
    monkeypatch.setattr(others, "MOST_BEHIND", 2)
    for food in ("peanuts", "kiwi", "sesame"):
        tf.append(food, user(f"I'm allergic to {food}."), user="ada")
    tf.append("now", user("Hello."), user="ada")
    context = tf.context("now", scope="user")
    assert context.report.unread_conversations == 1
    assert sorted(sources(context, "fact")) == [("kiwi", 1), ("sesame", 1)]


def test_a_conversation_with_no_user_reads_alone_and_a_wrong_scope_is_refused(tf):
    tf.append("a", user(LOCKER))
    tf.append("b", user(ASK))
    assert tf.context("b", query=ASK, scope="user").messages == [user(ASK)]
    assert tf.context("absent", scope="user").messages == []
    for call in (lambda: tf.context("b", scope="tenant"), lambda: tf.search("b", "x", scope=None)):
        with pytest.raises(InvalidMessage, match="scope"):
            call()


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 70)), max_size=8))
def test_every_turn_has_one_number_that_leads_back_to_it(shapes):
    stretches = [
        Stretch(f"c{n}", first, bytes(6 * turns), b"", ()) for n, (first, turns) in enumerate(shapes)
    ]
    turns = OtherTurns(stretches)
    expected = [(f"c{n}", first + at) for n, (first, size) in enumerate(shapes) for at in range(size)]
    assert [turns.origin(turns.negative(n + 1)) for n in range(turns.total)] == expected
    every = pack([4 * seq for seq in range(1, 300)])
    found = turns.postings([7], [(7, 1, [each.key for each in stretches], [every] * len(stretches))], 10)
    assert [posting // 4 for posting in found.get(7, (0, ()))[1]] == list(range(1, turns.total + 1))
