from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnfold.messages.turn import Turn
from turnfold.recall.columns import changes, weighted_sum
from turnfold.recall.outline import Outline
from turnfold.recall.packing import choose
from turnfold.recall.postings import decode, encode
from turnfold.recall.query import parse
from turnfold.recall.ranking import candidates
from turnfold.recall.signals import Signals

START = datetime(2024, 3, 1, tzinfo=UTC)


def chosen(query, planted, room=80):
    """The turns picked from 300 of small talk, 20 a day, in which `planted` replaces some."""
    turns = []
    for seq in range(1, 301):
        message = {
            "role": "user" if seq % 2 else "assistant",
            "content": "Nothing much to add there, really.",
        }
        change = planted.get(seq, {})
        message |= {"content": change} if isinstance(change, str) else change
        turns.append(Turn(seq, message, START + timedelta(seq // 20)))
    batch, asked = encode(turns), parse(query)
    outline = Outline(range(5), batch.records)
    signals = Signals(asked, decode(asked.keys, b"", batch.entries), len(turns), outline, room)
    return [turn.seq for turn in choose(candidates(signals), room)]


def test_a_rare_word_outranks_a_common_one():
    planted = dict.fromkeys(range(1, 200, 2), "The garden is fine.") | {251: "The walrus is fine."}
    assert chosen("garden walrus", planted)[0] == 251


def test_the_reply_to_a_matching_question_comes_back_though_it_shares_no_word():
    planted = {110: "Where is the spare key?", 111: "Under the third flowerpot."}
    assert set(chosen("spare key", planted)[:2]) == {110, 111}


def test_the_named_speaker_is_preferred():
    said = {seq: {"name": "Ada" if seq == 111 else "Bo", "content": "Baked."} for seq in range(31, 300, 20)}
    assert 111 in chosen("What did Ada bake?", said, room=120)
    assert 111 not in chosen("What did Bo bake?", said, room=120)


def test_a_date_alone_finds_that_days_turns():
    seqs = chosen("What did we discuss on 6 March 2024?", {})
    assert seqs
    assert all(80 <= seq < 180 for seq in seqs)


def test_one_match_brings_only_turns_of_its_day_however_much_room_there_is():
    seqs = chosen("walrus", {151: "One walrus."}, room=5000)
    assert 151 in seqs
    assert set(seqs) <= set(range(140, 160))


def test_a_word_in_common_by_chance_recalls_nothing_unless_the_query_points_back():
    planted = dict.fromkeys(range(1, 100, 4), "She wrote twice.")
    assert chosen("Who wrote Moby Dick?", planted) == []
    assert chosen("What did I say that Moby Dick wrote?", planted)


def test_long_tool_results_that_match_are_not_crowded_out_by_small_talk():
    result = {"role": "tool", "content": "row of the ledger, " * 60 + "QX7-4418"}
    assert {90, 210} <= set(chosen("QX7-4418", {90: result, 210: result}, room=2000))


@pytest.mark.parametrize("code", ["HXDUBJ", "KA7I60", "mia_li_3668", "ada@example.com", "88213377"])
def test_a_code_finds_its_long_result_although_short_turns_hold_the_querys_other_words(code):
    planted = dict.fromkeys(range(1, 300, 6), "I checked my bags and my cabin for the flight.")
    planted[150] = {"role": "tool", "content": f"id: {code}, " + "leg: north, " * 60}
    assert 150 in chosen(f"Could you check the bags and the cabin of {code}?", planted, room=600)


def test_a_turn_larger_than_the_room_leaves_room_for_the_next():
    assert {50, 151} <= set(chosen("walrus", {50: "walrus " * 500, 151: "One walrus."}, room=200))


def test_of_two_equal_matches_the_newer_is_first():
    assert chosen("ship", {51: "Ship to Oslo.", 251: "Ship to Bergen."})[0] == 251


def test_a_query_that_matches_nothing_recalls_nothing():
    assert chosen("walrus", {}) == []


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 255)), min_size=1), st.integers(-20, 20))
def test_columns_add_up_as_plain_arithmetic_does(rows, weight):
    first, second = map(bytes, zip(*rows, strict=True))
    sums = weighted_sum([(first, 3), (second, weight)])
    assert len({total - 1024 * (3 * a + weight * b) for total, (a, b) in zip(sums, rows, strict=True)}) == 1
    assert changes(rows) == [at for at in range(1, len(rows)) if rows[at] != rows[at - 1]]


@pytest.mark.parametrize("room", [600, 1500, 8000])
def test_the_only_match_comes_back_however_long_and_weak_it_is(room):
    planted = {150: "Some other matter. " * 250 + "The boiler is covered until the thaw."}
    assert 150 in chosen("Is the boiler still under warranty?", planted, room)
