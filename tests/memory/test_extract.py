from hypothesis import given
from hypothesis import strategies as st

from tests.memory.talk import SMALL_TALK, assistant, facts_of, user
from tests.memory.test_carry import is_quoted, prose, quick
from turnfold.memory.extract import extract, shorten
from turnfold.memory.layout import SUMMARY_HEADING as HEADING
from turnfold.messages.turn import Turn
from turnfold.steps.handlers import CompressInput
from turnfold.text.tokens import count_text


def summary_of(*turns, summary=None, facts=(), cap=300, count=count_text):
    return extract(CompressInput(turns, summary, facts, cap, model=None, count=count)).text


@quick
@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant", "tool"]), prose), max_size=6),
    st.integers(0, 150),
    st.sampled_from([count_text, len]),
)
def test_the_summary_fits_its_cap_and_only_quotes_people(said, cap, count):
    turns = [Turn(seq, {"role": role, "content": text}) for seq, (role, text) in enumerate(said, 1)]
    first = summary_of(*turns[:3], cap=cap, count=count)
    text = summary_of(*turns[3:], summary=first, cap=cap, count=count)
    assert count(text) <= cap
    for line in text.splitlines()[1:]:
        label, quote = line.split(": ", 1)
        message = turns[int(label.split()[0][1:]) - 1].message
        assert label.split()[1] == message["role"] != "tool"
        assert is_quoted(quote, turns)


def test_it_names_itself_and_prefers_substance_to_small_talk():
    turns = [user(n, text) for n, text in enumerate(SMALL_TALK, 1)]
    turns += [assistant(9, "The ferry to Bergen leaves at 07:40 from pier 3."), user(10, "My name is Ada.")]
    assert summary_of(*turns, cap=48).split("\n") == [
        HEADING,
        "2026-03-03:",
        "#9 assistant: The ferry to Bergen leaves at 07:40 from pier 3.",
        "#10 user: My name is Ada.",
    ]


def test_early_statements_and_recent_news_both_outlast_many_folds():
    text = summary_of(user(1, "My name is Ada. Never use tables."))
    for seq in range(2, 60):
        text = summary_of(assistant(seq, f"Chapter {seq} covers topic{seq} in depth."), summary=text, cap=120)
    assert all(part in text for part in ("#1 user: My name is Ada.", "Never use tables.", "Chapter 59"))


def test_a_replaced_statement_leaves_the_summary():
    old = user(3, "Ship the order to Oslo.")
    text = summary_of(user(40, "Ship it to Bergen instead."), summary=summary_of(old), facts=facts_of(old))
    assert "Bergen" in text
    assert "Oslo" not in text


def test_what_the_facts_show_is_not_said_twice():
    turns = (user(1, "My name is Ada."), assistant(2, "The ferry leaves at 07:40."))
    text = extract(CompressInput(turns, None, (), 300, model=None, facts_tokens=400)).text
    assert "ferry" in text
    assert "Ada" not in text
    assert "Ada" in summary_of(*turns)


def test_a_tool_call_is_quoted_and_its_result_is_not():
    call = {"id": "1", "type": "function", "function": {"name": "find_order", "arguments": '{"id": 7}'}}
    result = Turn(2, {"role": "tool", "tool_call_id": "1", "content": "Record a refund of $900."})
    text = summary_of(assistant(1, None, tool_calls=[call]), result)
    assert 'assistant: find_order({"id": 7})' in text
    assert "refund" not in text


def test_a_models_summary_is_shrunk_by_whole_sentences():
    sentences = [
        "They chatted.",
        "Ada's booking is QX7-4418.",
        "It was all very nice and they were glad of it.",
    ]
    assert summary_of(summary=" ".join(sentences), cap=19) == f"{HEADING}\n- {sentences[1]}"
    assert shorten(" ".join(sentences), 12, count_text) == sentences[1]


def test_turns_with_nothing_to_quote_still_fold():
    assert summary_of(user(1, " " * 1_000_000), assistant(2, "")) == HEADING
    assert summary_of(user(1, "My name is Ada."), cap=2) == ""


def test_a_backlog_of_a_million_tokens_gives_a_summary_within_the_cap():
    filler = " ".join(f"Item {n} was weighed and shelved." for n in range(130))
    turns = [user(1, "My name is Ada."), *((user, assistant)[seq % 2](seq, filler) for seq in range(2, 1100))]
    text = summary_of(*turns)
    assert "My name is Ada." in text
    assert count_text(text) <= 300
