"""Histories that a client sends again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.branches import faults, said
from tests.support.chats import assistant, call, chat, result, system, user
from turnfold import (
    AsyncTurnfold,
    ConversationExists,
    InvalidMessage,
    InvalidPolicy,
    LimitExceeded,
    Policy,
    Turnfold,
    UnrelatedHistory,
    UserConflict,
)
from turnfold.messages.tokens import count_message
from turnfold.operations import branches
from turnfold.storage.database import drive

BLANK = user("[redacted]")


def ids(tf, id):
    return [turn.id for turn in tf.history(id)]


def synced_with(tf, id, messages, after_each):
    """Calls `after_each` with the rows of each statement."""

    def execute(statement):
        after_each(rows := tf._database.execute(statement))
        return rows

    return drive(branches.sync(tf.operations, id, messages, None, None, None), execute)


def test_only_what_is_new_is_stored_and_folded(tf, start_worker, database_url):
    start_worker(TURNFOLD_SWEEP_SECONDS=60)
    history = [system("Be brief."), *chat(24)]
    assert tf.sync("c", []) == 0
    assert tf.conversation("c") is None
    for end in (1, 2, 2, 7, 25):
        assert tf.sync("c", history[:end]) == end
    first = ids(tf, "c")
    assert [tf.sync("c", history[:end]) for end in (0, 1, 4, 25)] == [25] * 4, "a late retry drops nothing"
    assert (said(tf, "c"), ids(tf, "c")) == (history, first)
    tf.wait("c")
    before = tf.context("c")
    assert before.summary

    history[0] = system("Be brief \0, and answer in French. " * 9)
    assert tf.sync("c", history) == 25
    after = tf.context("c")
    assert after.messages == [history[0], *before.messages[1:]], "a new prompt costs no summary"
    assert after.tokens - before.tokens == count_message(history[0]) - count_message(before.messages[0])

    edited = [*history[:5], user("Edited.")]
    assert tf.sync("c", edited, keep_replaced_as="old") == 6
    assert tf.sync("c", edited, keep_replaced_as="old") == 6
    assert (said(tf, "c"), ids(tf, "c")[:5]) == (edited, first[:5])
    assert (ids(tf, "old"), bool(tf.context("old").summary)) == (first, True)
    with pytest.raises(ConversationExists):
        tf.sync("c", history, keep_replaced_as="old")
    assert said(tf, "c") == edited
    assert tf.sync("c", history[:8]) == 8
    assert faults(database_url) == []


def test_the_kept_branch_has_the_user_that_the_same_call_names(tf):
    tf.append("c", chat(2))
    tf.sync("c", [*chat(1), assistant("Again.")], user="ada", keep_replaced_as="old")
    assert (tf.delete_user("ada"), tf.conversations()) == (2, [])


def test_a_respelled_history_is_fetched_once_and_left_as_it_was_written(tf):
    stored = [user("Hi \0 é"), {**call("1"), "refusal": None}, result("1"), assistant("Long. " * 999)]
    resent = [
        {"content": [{"type": "text", "text": "Hi \0 é", "cache_control": {"type": "x"}}], "role": "user"},
        {**call("1"), "content": ""},
        result("1"),
        {**stored[3], "annotations": []},
    ]
    tf.append("c", stored)
    for history, is_fetched in ((stored, False), (resent, True), (resent, False)):
        received = []
        assert synced_with(tf, "c", history, received.append) == 4
        assert (len(str(received)) > 1000) == is_fetched
    assert tf.sync("c", [*resent, user("More.")]) == 5
    assert said(tf, "c") == [*stored, user("More.")]


def test_a_system_prompt_may_change_come_and_go(tf):
    tf.sync("c", [system("It is 9:59.")])
    tf.sync("c", [system("It is 10:00."), *chat(1)])
    assert said(tf, "c")[0] == system("It is 10:00.")
    assert tf.sync("c", [system("It is 10:01."), *chat(2)]) == 3
    assert tf.sync("c", [system("A late retry."), *chat(1)]) == 3
    assert tf.sync("c", chat(3)) == 4
    assert tf.sync("c", [system("One."), {"role": "developer", "content": "Two."}, *chat(4)]) == 5
    assert said(tf, "c") == [system("It is 10:01."), *chat(4)]
    tf.redact("c", 1)
    assert tf.sync("c", [system("It is 10:01."), *chat(5)]) == 6
    assert said(tf, "c")[0] == system("[redacted]")
    tf.sync("bare", chat(1))
    assert tf.sync("bare", [system("New."), *chat(2)]) == 2


def test_a_regenerated_reply_is_stored_with_its_own_reasoning(tf):
    def exchange(id):
        return [user("Why?"), {"type": "reasoning", "id": id, "summary": []}, assistant(f"Because of {id}.")]

    tf.sync("c", exchange("rs_1"))
    assert tf.sync("c", exchange("rs_2")) == 3
    assert said(tf, "c") == exchange("rs_2")


def test_a_resend_undoes_no_redaction(tf, sql):
    history = [*chat(2), user("My card is 4111."), call("4"), result("4", "4111 is valid."), *chat(3, 6)]
    tf.sync("c", history[:6])
    for seq in (3, 4, 5):
        tf.redact("c", seq)
    blanks = said(tf, "c")[2:5]
    assert tf.sync("c", history) == 8
    assert tf.sync("c", said(tf, "c")) == 8
    assert tf.sync("c", [history[0], assistant("Edited, with the rest kept."), *history[2:]]) == 8
    assert said(tf, "c")[2:5] == blanks
    assert sql("SELECT seq FROM turnfold.turns WHERE redacted ORDER BY 1") == [(3,), (4,), (5,)]
    assert tf.sync("c", [history[0], assistant("Regenerated."), user("A new question.")]) == 3
    assert said(tf, "c")[2] == user("A new question.")


def test_a_write_between_the_read_and_the_write_is_seen(tf):
    history = [*chat(2), user("My card is 4111."), *chat(1, 4)]
    edited = [history[0], assistant("Edited."), *history[2:]]
    for id, meanwhile, expected in [
        ("redacted", lambda: tf.redact("redacted", 3), [*edited[:2], BLANK, edited[3]]),
        ("swapped", lambda: (tf.delete("swapped"), tf.append("swapped", chat(4))), edited),
        ("rewound", lambda: tf.rewind("rewound", 0), edited),
    ]:
        for after in (1, 2):
            tf.delete(id)
            tf.append(id, history)
            steps = [None] * (after - 1) + [meanwhile]
            synced_with(tf, id, edited, lambda _, steps=steps: steps and (steps.pop(0) or list)())
            assert said(tf, id) == expected


def test_concurrent_calls_store_each_message_once(tf, database_url):
    history = chat(12)
    with Turnfold(database_url) as other, ThreadPoolExecutor(8) as threads:
        for id in "abc":
            list(threads.map(lambda n, id=id: (tf, other)[n % 2].sync(id, history[: n // 3 + 1]), range(36)))
            assert said(tf, id) == history
        edited = [*history[:3], assistant("Again.")]
        list(
            threads.map(lambda n: (tf, other)[n % 2].sync("a", edited, keep_replaced_as=f"old{n}"), range(8))
        )
    assert said(tf, "a") == edited
    assert len(tf.copies("a", 1)) == 1


def test_a_refused_history_changes_nothing(tf, database_url):
    tf.sync("c", [system("Be brief."), *chat(3)], user="ann")
    edited = [*chat(1), assistant("Again.")]
    for messages, options, error, words in [
        ([system("Be brief."), user("Other.")], {}, UnrelatedHistory, "message 2 is not turn 2"),
        (chat(4)[2:], {"keep_replaced_as": "old"}, UnrelatedHistory, "whole history"),
        (user("One."), {}, InvalidMessage, "as a list"),
        ([*chat(4), {"role": "asistant"}], {}, InvalidMessage, "message 5 of 5"),
        (chat(3), {"user": "bob"}, UserConflict, "another user"),
        ([user("Other.")], {"user": "bob"}, UserConflict, "another user"),
        (edited, {"policy": "missing", "keep_replaced_as": "old"}, InvalidPolicy, "missing"),
        (edited, {"keep_replaced_as": " "}, InvalidMessage, "keep_replaced_as"),
    ]:
        with pytest.raises(error, match=words):
            tf.sync("c", messages, **options)
    assert [(each.id, each.last_seq) for each in tf.conversations()] == [("c", 4)]
    with Turnfold(database_url, max_batch_messages=2) as small:
        assert small.sync("c", chat(5)) == 6
        with pytest.raises(LimitExceeded):
            small.sync("c", chat(8))


def test_an_async_tenant_sets_the_user_and_the_policy_with_nothing_new(tf, database_url, sql):
    tf.set_policy(Policy(name="own"))
    tf.sync("c", [user("The default tenant's.")])

    async def play():
        async with AsyncTurnfold(database_url) as client:
            acme = client.tenant("acme")
            await acme.sync("c", chat(2))
            assert await acme.sync("c", chat(2), user="ann", policy="own") == 2
            await acme.sync("c", [*chat(1), assistant("Long. " * 20_000)], keep_replaced_as="old")

    asyncio.run(play())
    assert [each.id for each in tf.tenant("acme").conversations(user="ann")] == ["c", "old"]
    assert sql("SELECT count(*) FROM turnfold.conversations WHERE policy = 'own'") == [(2,)]
    assert [each.id for each in tf.conversations()] == ["c"]
