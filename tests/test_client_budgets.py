"""Reads within a budget, with no worker running."""

import json

import pytest

from tests.support.chats import assistant, call, chat, result, system, user, words
from tests.support.validity import check_context
from turnfold import BudgetExceeded, Policy, Selection, Turnfold, count_message


def test_a_budget_keeps_early_facts_where_truncation_would_not(tf, sql):
    messages = [
        system("Be kind."),
        user("My name is Ada. Never suggest tables."),
        *chat(200, start=2, size=40),
    ]
    tf.append("c", messages)
    context = tf.context("c", max_tokens=800)

    check_context(context, messages, 800)
    assert "My name is Ada." in context.summary
    assert "Never suggest tables." in context.summary
    assert context.tokens == sum(map(count_message, context.messages)) > 600
    assert (context.report.lag, context.report.steps, context.summarized_through) == (192, ["extract"], 0)
    assert sql("SELECT * FROM turnfold.summaries") == []


def test_old_tool_results_are_cleared_first_and_only_as_many_as_needed(tf):
    messages = [
        user("Go."),
        *[m for id in "abc" for m in (call(id), result(id, words(500)))],
        assistant("Done."),
    ]
    tf.append("c", messages)
    context = tf.context("c", max_tokens=800)
    check_context(context, messages, 800)
    assert (context.report.cleared, context.summary) == ([3, 5], None)
    assert "turn 3" in context.messages[2]["content"]


def test_the_newest_result_is_shortened_when_it_alone_is_too_large(tf):
    messages = [user("Read the log."), call("a"), result("a", f"START {words(50_000)} END")]
    tf.append("c", messages)
    context = tf.context("c", max_tokens=1000)
    check_context(context, messages, 1000)
    assert context.report.shortened == [3]
    assert context.tokens > 900
    assert context.messages[2]["content"].startswith("START") and context.messages[2]["content"].endswith(
        "END"
    )


def test_protected_turns_that_do_not_fit_give_the_numbers(tf):
    messages = [system(words(300)), *chat(2), user(words(200))]
    tf.append("c", messages)
    needed = count_message(messages[0]) + count_message(messages[-1])
    with pytest.raises(BudgetExceeded, match=f"take {needed} tokens, and the budget is 400") as raised:
        tf.context("c", max_tokens=400)
    assert (raised.value.protected, raised.value.budget) == (needed, 400)
    assert tf.context("c", max_tokens=needed).messages == [messages[0], messages[-1]]


def test_a_read_runs_no_model_step_and_an_empty_selection_is_rejected(tf):
    tf.append("c", chat(30, size=20))
    for policy in (
        Policy(steps=["summarize"]),
        Policy(selection=Selection(mode="model", selector="ask_model")),
    ):
        tf.set_policy(policy)
        with pytest.raises(BudgetExceeded, match="no local step was selected"):
            tf.context("c", max_tokens=200)


def test_a_policys_budget_is_the_default(tf):
    tf.set_policy(Policy(max_tokens=200))
    tf.append("c", chat(30, size=20))
    assert tf.context("c").tokens <= 200 < tf.context("c", max_tokens=5000).tokens


def test_the_budget_holds_by_the_users_own_counter(database_url):
    with Turnfold(database_url, count_tokens=len) as tf:
        tf.append("c", [user("My name is Ada."), *chat(60, start=2, size=20)])
        context = tf.context("c", max_tokens=1000)
    assert 700 < sum(len(message["content"]) + 4 for message in context.messages) == context.tokens <= 1000


def test_a_read_of_a_long_backlog_is_bounded_valid_and_keeps_what_is_protected(tf, sql):
    tf.set_policy(Policy(max_read_turns=50))
    rounds = [m for n in range(400) for m in (call(f"a{n}", f"b{n}"), result(f"a{n}"), result(f"b{n}"))]
    messages = [system("Be kind."), user("My name is Ada."), *rounds[:600], user("Go on."), *rounds[600:]]
    tf.append("c", messages[:303])
    pinned = tf.append("c", messages[303], pinned=True)
    tf.append("c", messages[304:])

    assert sql("SELECT count(*) FROM turnfold.read_context('c')")[0][0] < 300
    for budget in (None, 700):
        context = tf.context("c", max_tokens=budget)
        check_context(context, messages, budget, pinned=[pinned])
        assert "My name is Ada." in json.dumps(context.messages)
        assert context.messages[-1] == messages[-1]
        assert len(context.report.left_out) > 1000
