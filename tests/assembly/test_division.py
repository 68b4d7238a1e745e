"""A query in a tight budget, and one that needs nothing."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.chats import assistant, call, result, system, user, words
from turnfold import BudgetExceeded, InvalidMessage, Policy, Turnfold, count_message
from turnfold.messages.text import plain_text

QUESTION = "Which walrus sightings did we log?"
SIGHTINGS = [f"A walrus sighting was logged at pier {n}. {words(40)}" for n in range(6)]


def exchanges(count, size=150):
    return [
        turn
        for n in range(count)
        for turn in (user(f"Go over page {n}."), assistant(f"Page {n}: {words(size)}"))
    ]


@pytest.fixture
def long(tf, start_worker):
    """A summary and facts, and about 1,000 tokens of recent turns."""
    worker = start_worker(TURNFOLD_MODEL="local")
    sightings = [turn for text in SIGHTINGS for turn in (user(text), assistant("Thanks, noted."))]
    tf.append(
        "c", [system("Be brief."), user("My name is Ada."), assistant("Hello."), *sightings, *exchanges(20)]
    )
    tf.wait("c")
    worker.kill()
    return tf


def text_of(context):
    return "\n".join(map(plain_text, context.messages))


def test_older_recent_turns_give_way_and_the_report_names_them(long):
    long.append("c", user(QUESTION))
    plain = long.context("c")
    context = long.context("c", query=QUESTION, max_tokens=plain.tokens - 200)
    report = context.report
    assert all(text in text_of(context) for text in [*SIGHTINGS, "My name is Ada."])
    assert context.messages[0] == system("Be brief.")
    assert [context.messages[at] for at in (-4, -3, -1)] == plain.messages[-3:]
    assert report.gave_way.turns == [seq for seq in plain.report.seqs if seq not in report.seqs] != []
    assert report.left_out == report.gave_way.turns
    assert not set(report.recalled) & set(report.seqs)


def test_the_summary_gives_way_before_a_name_does(long):
    context = long.context("c", query=QUESTION, max_tokens=560)
    assert context.report.gave_way.summary_tokens > 0
    assert "My name is Ada." in context.summary
    assert sum(text in text_of(context) for text in SIGHTINGS) >= 3


def test_one_word_in_common_is_enough_in_a_small_budget(tf, start_worker):
    start_worker(TURNFOLD_MODEL="local")
    tf.append("c", [user("Hello."), assistant(f"They gave out locker 12. {words(90)}"), *exchanges(30, 40)])
    tf.wait("c")
    assert 2 in tf.context("c", query="Which locker was assigned?", max_tokens=400).report.recalled


def test_what_a_turn_stated_outlasts_its_giving_way(long):
    long.append("c", [user("I am allergic to peanuts."), assistant(words(300)), *exchanges(2)])
    context = long.context("c", query=QUESTION, max_tokens=750)
    assert context.report.last_seq - 5 in context.report.gave_way.turns
    assert "I am allergic to peanuts." in context.summary


@pytest.mark.parametrize(
    "query", ["thanks!", "Great, that was helpful.", "What is 173 times 2345?", "好的，谢谢"]
)
@pytest.mark.parametrize("max_tokens", [None, 8000, 700])
def test_a_message_that_needs_nothing_changes_nothing(long, query, max_tokens):
    long.append("c", user(query))
    context = long.context("c", query=query, max_tokens=max_tokens)
    assert context.messages == long.context("c", max_tokens=max_tokens).messages
    assert (context.report.recalled, context.report.gave_way) == ((), None)


def test_with_room_to_spare_the_prefix_stays_and_recall_keeps_to_its_cap(long):
    long.append("c", user(QUESTION))
    plain = long.context("c")
    for max_tokens in (None, 8000):
        context = long.context("c", query=QUESTION, max_tokens=max_tokens, recall_tokens=200)
        assert context.messages[:-2] == plain.messages[:-1]
        assert 100 < context.tokens - plain.tokens <= 200
        assert long.context("c", query=QUESTION, max_tokens=max_tokens, recall_tokens=0) == plain
    for bad in (-1, 1.5, "9", True):
        with pytest.raises(InvalidMessage, match="recall_tokens"):
            long.context("c", query=QUESTION, recall_tokens=bad)


@pytest.mark.parametrize("query", ["Make it shorter", "thanks!"])
def test_the_newest_exchange_stays_although_nothing_is_recalled(long, query):
    newest = [user("Write an essay."), assistant(words(1000)), user(query)]
    long.append("c", newest)
    context = long.context("c", query=query, max_tokens=1250)
    assert (context.messages[-3:], context.report.gave_way) == (newest, None)
    assert "My name is Ada." in context.summary


def test_the_last_reply_stays_where_its_prompt_cannot(long):
    long.append("c", [user(words(900)), assistant(words(100)), user(QUESTION)])
    context = long.context("c", query=QUESTION, max_tokens=450)
    assert context.messages[-3] == assistant(words(100))
    assert context.report.recalled


@pytest.mark.parametrize(
    "policy", [Policy(steps=["drop_oldest"]), Policy(facts_tokens=0)], ids=["trim", "text"]
)
def test_a_request_that_must_open_with_the_user_does(tf, policy):
    def gemini(message):
        return {
            "role": "user" if message["role"] == "user" else "model",
            "parts": [{"text": message["content"]}],
        }

    tf.set_policy(policy)
    turns = [
        user(SIGHTINGS[0]),
        assistant("Good."),
        *[user(words(60)), assistant("Fine.")] * 8,
        user(QUESTION),
    ]
    tf.append("c", list(map(gemini, turns)))
    for budget in range(260, 600, 20):
        context = tf.context("c", query=QUESTION, max_tokens=budget)
        assert context.messages[0]["role"] == "user"
        assert 1 in context.report.recalled
        assert context.report.last_seq - 1 in context.report.seqs


def test_another_tokenizer_gets_room_for_what_it_recalls(long, database_url):
    with Turnfold(database_url, count_tokens=lambda text: len(text) // 2) as other:
        for budget in range(1100, 2400, 100):
            context = other.context("c", query="What was logged at pier 4?", max_tokens=budget)
            assert SIGHTINGS[4] in text_of(context)
            assert context.tokens <= budget


def test_a_policy_with_no_local_step_lets_nothing_give_way(long):
    long.set_policy(Policy(steps=["summarize"]))
    plain = long.context("c")
    context = long.context("c", query=QUESTION, max_tokens=plain.tokens + 120)
    assert context.report.recalled
    assert context.report.gave_way is None
    assert [seq for seq in context.report.seqs if seq] == [seq for seq in plain.report.seqs if seq]
    with pytest.raises(BudgetExceeded):
        long.context("c", query=QUESTION, max_tokens=plain.tokens - 1)


def test_turns_that_no_worker_has_seen_are_recalled_too(tf):
    tf.append("c", [*exchanges(2), user("Any news?"), assistant(SIGHTINGS[0]), *exchanges(6), user(QUESTION)])
    context = tf.context("c", query=QUESTION, max_tokens=500)
    assert 6 in context.report.recalled
    assert SIGHTINGS[0] in text_of(context)


def test_a_turn_too_large_for_the_room_gives_its_matching_passage(tf, start_worker):
    start_worker(TURNFOLD_MODEL="local")
    rows = [f"order {n}, shipped, carrier north" for n in range(4000)]
    rows[2700] = "order ZQ-7731, held at customs, carrier south"
    tf.append("c", [user("List them."), call("a"), result("a", "\n".join(rows)), *exchanges(15, 20)])
    tf.wait("c")
    context = tf.context("c", query="What happened to order ZQ-7731?", max_tokens=1200)
    assert context.report.recalled_in_part == [3]
    assert "3 tool [part]:" in text_of(context)
    assert f"\n{rows[2700]}\n" in text_of(context)


def test_ages_count_from_the_question_or_else_from_now(tf):
    then = datetime.now(UTC) - timedelta(40)
    tf.append("c", [user(SIGHTINGS[0]), assistant("Good."), *exchanges(6)], at=then)
    assert ", 40 days ago\n" in text_of(tf.context("c", query=QUESTION, max_tokens=500))
    tf.append("c", user(QUESTION), at=then + timedelta(3))
    assert ", 3 days ago\n" in text_of(tf.context("c", query=QUESTION, max_tokens=500))


@pytest.mark.parametrize("layout", ["default", "strict"])
def test_any_budget_is_kept_with_every_turn_accounted_for(long, layout):
    long.set_policy(Policy(layout=layout))
    long.append(
        "c", [user("Look it up."), call("a"), result("a", words(200)), assistant("Done."), user(QUESTION)]
    )
    long.append("c", [call("b"), result("b", words(90))])

    @given(st.integers(120, 1800), st.none() | st.integers(0, 600))
    def holds(budget, cap):
        context = long.context("c", query=QUESTION, max_tokens=budget, recall_tokens=cap)
        report = context.report
        assert sum(map(count_message, context.messages)) == context.tokens <= budget
        accounted = {*report.seqs, *report.merged, *report.left_out, *range(context.summarized_through + 1)}
        assert accounted >= set(range(report.last_seq + 1))
        asked = [each["id"] for message in context.messages for each in message.get("tool_calls", ())]
        assert asked == [message["tool_call_id"] for message in context.messages if message["role"] == "tool"]
        assert QUESTION in text_of(context)
        if report.gave_way:
            assert report.recalled
            assert context.messages[-1] == result("b", words(90))

    holds()
