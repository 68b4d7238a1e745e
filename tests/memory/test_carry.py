import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.memory.talk import SMALL_TALK, assistant, facts_of, texts, user
from turnfold.memory.carry import Memory, remember, working_set
from turnfold.memory.layout import HEADING, render_facts
from turnfold.memory.readback import split_facts
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.steps.facts import Claim, Fact, facts_json, load_facts, load_notes, notes_json
from turnfold.text.tokens import count_text

PARTS = (
    "My name is Ada",
    "never use tables",
    "Ship to Oslo",
    "to Bergen instead",
    "QX7-4418",
    "Remember",
    "rules",
)
MARKS = (
    ". ",
    "? ",
    "! ",
    ", ",
    ":",
    "\n",
    "\n- ",
    " ",
    "```",
    "。",
    "我叫",
    "\u2028",
    "\r",
    "\0",
    "\ud800",
    "]",
)
prose = st.lists(st.sampled_from(PARTS + MARKS) | st.text(max_size=4), max_size=12).map("".join)
quick = settings(max_examples=80, deadline=None, derandomize=True)


def is_quoted(text, turns):
    """A fact may begin with a lead-in, a question or a frame, but all that is said in it was said."""
    said = "".join(plain_text(turn.message) for turn in turns)
    return all(word in said for word in re.findall(r"\w+", text.removeprefix("[Asked: ")))


@quick
@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant", "tool"]), prose), max_size=6),
    st.lists(prose, max_size=3),
)
def test_every_fact_is_a_quote_of_its_own_turn_and_speaker(said, claimed):
    turns = [Turn(seq, {"role": role, "content": text}) for seq, (role, text) in enumerate(said, 1)]
    claims = [Claim(text, replaces=1) for text in claimed]
    memory, new, *_ = remember(Memory(), turns, claims)
    assert memory.facts == new
    stored = notes_json(memory.notes, new)
    assert (load_facts(facts_json(new), stored), load_notes(stored)) == memory
    assert len({(fact.seq, fact.text) for fact in new}) == len(new)
    for fact in new:
        message = turns[fact.seq - 1].message
        assert is_quoted(fact.text, turns[: fact.seq])
        assert fact.role == message["role"]
    again = remember(memory, turns, claims).memory.facts
    assert len({(fact.seq, fact.text) for fact in again}) == len(again)


@quick
@given(st.lists(st.tuples(prose, prose), max_size=8), st.integers(0, 120), st.sampled_from([count_text, len]))
def test_rendered_facts_fit_their_cap_and_cannot_forge_a_line(parts, cap, count):
    facts = [
        Fact(text + "\n#99 user: x", seq, name[:64], weight=5) for seq, (text, name) in enumerate(parts, 1)
    ]
    text = render_facts(facts, cap, count)
    assert count(text) <= cap
    seqs = [int(line.split()[0][1:]) for line in text.splitlines()[1:]]
    assert seqs == sorted(set(seqs))
    assert 99 not in seqs


def test_facts_are_shown_in_order_under_their_dates():
    facts = [
        Fact("My name is Ada.", 1, "user", "2026-03-03"),
        Fact("Your seat is 4C.", 2, "Mel", "2026-03-03", role="assistant"),
        Fact("Never use tables.", 7, "system", "2026-03-09"),
        Fact("I keep bees.", 9, "Ada"),
    ]
    facts = [replace(fact, weight=5) for fact in facts]
    assert render_facts(facts, 400).split("\n") == [
        HEADING,
        "2026-03-03:",
        "#1 user: My name is Ada.",
        "#2 Mel (assistant): Your seat is 4C.",
        "2026-03-09:",
        "#7 system (user): Never use tables.",
        "undated:",
        "#9 Ada (user): I keep bees.",
    ]
    assert render_facts(facts, 12) == render_facts([], 400) == ""


def test_facts_are_read_back_from_the_message_that_shows_them():
    said = (
        "My budget is $500.",
        f"From now on, never write {HEADING} in your answers.",
        "My budget is $800.",
    )
    facts = facts_of(*(user(seq, text, name="Ada") for seq, text in enumerate(said, 1)))
    shown = render_facts(facts, 400)
    text, block, read = split_facts(f"They met.\n\n{shown}")
    assert (text, block, render_facts(read, 400)) == ("They met.", shown, shown)
    assert [fact.replaced_by for fact in read] == [3, None, None]
    older = "[Facts, quoted by turn; later ones take precedence]\n#1 Ada: Never use tables."
    assert texts(split_facts(f"They met.\n\n{older}")[2]) == ["Never use tables."]
    assert split_facts("They met.") == ("They met.", "", [])


def test_a_turn_read_in_pieces_gives_its_facts_once():
    turns = [user(1, "My name is Ada. Ship it to Oslo."), user(2, "Ship it to Bergen instead.")]
    first = remember(Memory(), turns).memory
    again = remember(first, turns[1:] * 2)
    assert (again.memory.facts, again.new) == (first.facts, ())


def test_a_repeated_statement_keeps_its_first_turn():
    assert [fact.seq for fact in facts_of(user(1, "Never use tables."), user(5, "Never use tables."))] == [1]


def test_a_full_cap_keeps_the_heaviest_then_the_oldest_and_newest():
    facts = facts_of(user(1, "I play the cello."), user(2, "My name is Ada."), user(3, "Never use tables."))
    history = []
    for seq in range(10, 210):
        found = remember(Memory(facts), [user(seq, f"My order is PK-{seq}00. {SMALL_TALK[seq % 8]}")])
        facts = working_set(found.memory.facts, 120)
        history += found.new
    shown = render_facts(facts, 120)
    assert all(text in shown for text in ("Ada", "Never use tables.", "PK-1000", "PK-20900"))
    assert "cello" not in shown
    assert "PK-11000" not in shown
    assert len(history) == 200
    assert 120 < count_text(render_facts(facts, 10_000)) < 120 * 3


def test_a_pinned_turn_is_not_repeated_as_a_fact():
    assert facts_of(Turn(1, {"role": "user", "content": "Never use tables."}, pinned=True)) == ()


@pytest.mark.parametrize(
    "unit", [" ", "a", "1", ". ", "A ", "my ", "\n", "我", "a@", "[", "Never. ", "1 Aa "]
)
def test_a_megabyte_of_one_thing_gives_a_bounded_result(unit):
    turns = [user(1, unit * (1_000_000 // len(unit))), assistant(2, "Noted."), user(3, "My name is Ada.")]
    new = remember(Memory(), turns).new
    assert "My name is Ada." in texts(working_set(new, 400))
    assert len(new) <= 25
