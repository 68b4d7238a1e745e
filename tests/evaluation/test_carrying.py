import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from rich.console import Console

from tests.support.chats import assistant, user
from turnfold.cli.eval_report import print_results
from turnfold.cli.main import main
from turnfold.context import Context, Report, TurnNumbers
from turnfold.errors import InvalidFile
from turnfold.evaluation.carrying import measure
from turnfold.evaluation.loading import load_samples
from turnfold.evaluation.planting import plant
from turnfold.evaluation.samples import PlantedFact, Sample, Value
from turnfold.memory.layout import HEADING
from turnfold.messages.turn import Turn
from turnfold.settings import Settings
from turnfold.transfer import archives
from turnfold.transfer.records import ReadOptions

MESSAGES = [
    user("Book it for 7 pm."),
    assistant("Or 8 pm?"),
    user("Make it 8 pm."),
    user("I never eat figs."),
]
TURNS = [Turn(seq, message) for seq, message in enumerate(MESSAGES, 1)]
VALUES = [Value(1, "time", "7 pm", False), Value(3, "time", "8 pm", True)]
ROWS = [{"turn": v.turn, "slot": v.slot, "value": v.text, "current": v.current} for v in VALUES]
OLD, NEW = "#1 user: Book it for 7 pm.", "#3 user: Make it 8 pm."


def checks(summary="", facts=(), recent=(), **labels):
    body = "\n".join([summary, "", HEADING, *facts]) if facts else summary
    messages = [{"role": "system", "content": body}, *(MESSAGES[seq - 1] for seq in recent)]
    context = Context(messages, 0, body, 4, Report(4, 0, [None, *recent], TurnNumbers()))
    return measure(Sample("c", TURNS, **labels), context).checks


def load(data, **options):
    Path("chats").write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return load_samples(Path("chats"), ReadOptions(), Settings(), **{"most": 20} | options)[0]


@pytest.mark.parametrize(
    ("context", "is_stale"),
    [
        ({"facts": [OLD]}, True),
        ({"summary": OLD}, True),
        ({"facts": [OLD], "summary": "#2 assistant: Or 8 pm?"}, True),
        ({"facts": [OLD, "#3 user: Make it 18 pm."]}, True),
        ({"facts": [OLD, NEW]}, False),
        ({"facts": [OLD], "summary": NEW}, False),
        ({"facts": [OLD], "recent": [3]}, False),
        ({"facts": [OLD], "summary": "They settled on 8 pm."}, False),
        ({"facts": ["#1 user (replaced by #3): Book it for 7 pm."]}, False),
        ({"facts": ["#2 assistant: So not 7 pm?"]}, False),
        ({}, False),
    ],
)
def test_an_old_value_is_stale_only_if_it_is_shown_as_current_without_the_new(context, is_stale):
    assert checks(**context, values=VALUES)["stale_values"] == [is_stale]


def test_the_facts_are_also_judged_without_the_summary():
    assert checks(NEW, [OLD], values=VALUES)["stale_values_in_facts"] == [True]
    assert checks(OLD, values=VALUES)["stale_values_in_facts"] == [False]


def test_a_change_with_no_listed_end_or_back_to_the_old_value_is_not_counted():
    for values in (VALUES[:1], [VALUES[0], Value(3, "time", "7 PM", True)]):
        assert checks(facts=[OLD], values=values)["stale_values"] == []


def test_a_current_value_in_a_replaced_line_is_counted():
    assert checks(facts=[NEW], values=VALUES)["wrongly_replaced_values"] == [False]
    marked = "#3 user (replaced by #4): Make it 8 pm."
    assert checks(facts=[marked], values=VALUES)["wrongly_replaced_values"] == [True]


def test_only_the_facts_block_counts_for_filler():
    found = checks("#4 user: I never eat figs.", [OLD, NEW], filler=frozenset({1, 4}))
    assert (found["facts_from_filler"], found["user_turns_in_filler"]) == ([True, False], [True, False, True])
    assert not any(checks(facts=[OLD]).values())


def test_a_preference_counts_whole_and_its_place_is_told():
    found = checks("#4 user: I never eat", [OLD], recent=[3], preferences=[1, 3, 4])
    assert found["preferences_in_context"] == [True, True, False]
    assert found["preferences_in_facts"] == [True, False, False]


def test_labels_follow_their_turns_through_planting_and_cutting():
    sample = Sample("c", TURNS, filler=frozenset({2}), preferences=[4], values=VALUES)
    planted = plant(sample, [PlantedFact("k", "I am Ingrid.", "Who?", ("Ingrid",))])
    assert (planted.filler, planted.preferences, [v.turn for v in planted.values]) == ({3}, [5], [2, 4])
    assert (sample.first(2).values, sample.first(3).values, sample.first(3).preferences) == ([], VALUES, [])


def test_labels_are_read_and_a_preference_is_never_filler():
    turns = [
        {"message": m, "Filler": mark} for m, mark in zip(MESSAGES, ["TRUE", 0, None, True], strict=True)
    ]
    questions = [{"question": "Dessert?", "kind": "preference", "evidence": [4]}]
    [sample] = load({"id": "c", "turns": turns, "questions": questions, "values": ROWS})
    assert (sample.filler, sample.preferences, sample.values) == ({1}, [4], VALUES)


def test_values_of_another_kind_are_not_labels():
    [sample] = load({"id": "c", "messages": MESSAGES, "values": ["honesty", {"value": 3}]})
    assert not sample.is_labelled


def test_a_file_that_judges_facts_can_be_taken_whole():
    chats = [{"id": id, "messages": MESSAGES, "values": ROWS} for id in "abc"]
    assert [len(load(chats, most=2, all_judging=whole)) for whole in (False, True)] == [2, 3]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"turn": 0}, "counted from 1"),
        ({"turn": 9}, "ends at turn 4"),
        ({"turn": 2}, "turn 2 does not hold"),
        ({"current": "maybe"}, "expected true or false"),
        ({"current": None}, '"current" is missing'),
        ({"value": "?"}, "expected words"),
    ],
)
def test_a_bad_value_is_named(change, cause):
    with pytest.raises(InvalidFile, match=f"line 1: value 1: .*{cause}"):
        load({"id": "c", "messages": MESSAGES, "values": [ROWS[0] | change]})


def test_a_gzip_file_that_is_cut_corrupt_or_too_large_is_refused(monkeypatch):
    text = json.dumps({"id": "c", "messages": MESSAGES, "values": ROWS}).encode()
    packed = gzip.compress(text)
    assert load(packed)[0].values == VALUES
    for damaged in (packed[:5], packed[:-20], packed[:-8] + bytes(8), packed[:30] + bytes(9) + packed[39:]):
        with pytest.raises(InvalidFile, match="damaged or cut short"):
            load(damaged)
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1_000_000)
    with pytest.raises(InvalidFile, match="unpacks to more than the limit of 1,000,000 bytes"):
        load(gzip.compress(text + b" " * 2_000_000))


def run(*arguments):
    return CliRunner().invoke(main, ["eval", "chats", *arguments], catch_exceptions=False)


@pytest.mark.parametrize(("path", "cause"), [("chats", "would overwrite"), ("no/such", "cannot be written")])
def test_a_bad_place_for_the_shown_facts_is_named_before_the_run(path, cause):
    load({"id": "c", "messages": MESSAGES, "values": ROWS})
    done = run("--shown-facts", path)
    assert (done.exit_code, cause in done.stderr, "Playing" in done.stderr) == (1, True, False)


def test_a_short_dialogue_is_folded_whole_and_its_facts_are_written_out(database_url):
    said = [*MESSAGES[:3], user("I am allergic to figs.")]
    turns = [{"message": message, "filler": False} for message in said]
    questions = [{"question": "Dessert?", "kind": "preference", "evidence": [4]}]
    load({"id": "c", "turns": turns, "questions": questions, "values": ROWS})
    done = run("--database-url", database_url, "--skip-questions", "--shown-facts", "shown.jsonl", "--json")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["questions"], found["facts"]) == (0, [], [])
    assert found["conversations"][0]["summarized_through"] == 4
    assert found["no_query"]["preferences_in_facts"] == {"count": 1, "of": 1, "share": 1}
    assert (found["no_query"]["stale_values"]["of"], found["no_query"]["facts_from_filler"]["count"]) == (
        1,
        0,
    )
    shown = [json.loads(line) for line in Path("shown.jsonl").read_text().splitlines()]
    assert ("c", 4, said[3]["content"]) in [
        (each["conversation"], each["turn"], each["text"]) for each in shown
    ]

    out = Console(record=True, markup=False)
    print_results(out, found)
    assert "Preferences in the context 1 1 100.0%" in " ".join(out.export_text().split())
