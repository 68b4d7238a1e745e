import gzip
import json
from pathlib import Path

import pytest

from turnfold.errors import InvalidFile
from turnfold.evaluation.labels import read_facts
from turnfold.evaluation.loading import load_samples
from turnfold.evaluation.samples import PlantedFact, Question
from turnfold.settings import Settings
from turnfold.transfer.records import ReadOptions

QUESTION = {"question": "Where?", "answer": "Oslo", "kind": "place", "evidence": [1]}
READ = Question("Where?", ("Oslo",), "place", (1,))
FACT = {"text": "I live in Oslo.", "question": "Where?", "answer": "Oslo", "kind": "place"}


def chat(id="a", questions=(QUESTION,), size=2, **more):
    turns = [{"at": "2024-03-01T10:00:00Z", "message": {"role": "user", "content": "In Oslo."}}] * size
    return {"id": id, "turns": turns, "questions": list(questions), **more}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def save(data, name="chats.jsonl"):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return Path(name)


def load(data, most=20, ids=(), **options):
    return load_samples(save(data), ReadOptions(**options), Settings(), most=most, ids=ids)


@pytest.mark.parametrize(
    "data",
    [
        lines(chat(), chat("b", [])),
        json.dumps([chat(), chat("b", [])], indent=2, sort_keys=True),
        json.dumps({"conversations": [chat(), chat("b", [])]}),
        ("My chats\n" + lines(chat(), chat("b", []))).replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(lines(chat(), chat("b", [])).encode()),
        lines(chat(None), chat(None, [])),
        lines(chat(questions=[{"Question": "Where?", "Answer": "Oslo", "Kind": "place", "Evidence": "1"}]))
        + lines(chat("b", [])),
    ],
    ids=["lines", "array", "wrapped", "windows", "gzip", "no ids", "typed by hand"],
)
def test_questions_stay_with_their_conversation_however_the_file_was_saved(data):
    samples, _ = load(data, prefix="x-")
    assert [sample.questions for sample in samples] == [[READ], ()]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"evidence": [3]}, "evidence is turn 3, but the conversation ends at turn 2"),
        ({"evidence": [0]}, "counted from 1"),
        ({"evidence": ["D1:3"]}, "expected turn numbers"),
        ({"evidence": [True]}, "expected turn numbers"),
        ({"evidence": []}, 'no "evidence"'),
        ({"question": " "}, '"question" is'),
        ({"answer": {"a": 1}}, '"answer" holds'),
    ],
)
def test_a_bad_question_is_refused_with_its_line_and_the_cause(change, cause):
    with pytest.raises(InvalidFile, match=f"chats.jsonl, line 2: question 2: .*{cause}"):
        load(lines(chat(), chat("b", [QUESTION, QUESTION | change])))


def test_the_line_is_the_questions_own_in_an_indented_file():
    text = json.dumps(chat(questions=[QUESTION | {"evidence": [9]}]), indent=1)
    line = text.splitlines().index(' "questions": [') + 2
    with pytest.raises(InvalidFile, match=f"line {line}: question 1"):
        load(text)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lines(chat(system="Be kind.")), "labels could name the wrong ones"),
        (lines(chat(), chat(questions=[QUESTION] * 2)), "line 2: the id 'a' has other questions"),
        (json.dumps([chat(None), chat(None)]), 'with labels an "id"'),
        (lines(chat(), chat("b", size=0)), 'line 2: these questions have no "turns"'),
        (lines(chat() | {"questions": QUESTION}), '"questions" must be a list'),
    ],
    ids=["shifted", "repeated id", "no id", "no turns", "no list"],
)
def test_labels_that_could_be_scored_against_the_wrong_turns_are_refused(data, cause):
    with pytest.raises(InvalidFile, match=cause):
        load(data)


def test_a_table_is_read_without_questions():
    [sample], _ = load("conversation_id,role,content\n7,user,{questions}\n7,assistant,Hi\n")
    assert (sample.id, len(sample.turns), sample.questions) == ("7", 2, ())


def test_a_limit_takes_the_longest_conversations_and_says_so():
    data = lines(chat("a", size=2), chat("b", size=1), chat("c", size=3))
    samples, notes = load(data, most=2)
    assert [sample.id for sample in samples] == ["a", "c"]
    assert "2 longest of 3" in notes[-1]
    assert [sample.id for sample in load(data, most=1, ids=["b", "a"])[0]] == ["a", "b"]
    with pytest.raises(InvalidFile, match="no conversation 'd'"):
        load(data, ids=["d"])


@pytest.mark.parametrize(
    "data", [lines(FACT), json.dumps([FACT], indent=1), json.dumps({"facts": [FACT]}).encode("utf-8-sig")]
)
def test_facts_are_read_as_lines_or_as_a_list(data):
    assert read_facts(save(data)) == [PlantedFact("place", "I live in Oslo.", "Where?", ("Oslo",))]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (lines(FACT | {"answer": "Bergen"}), "does not hold the answer 'Bergen'"),
        (lines({"text": "Hi.", "question": "What?"}), 'no "answer"'),
        (lines({"text": "Hi.", "question": "What?", "anwser": "Hi"}), "did you mean 'answer'"),
        (lines(FACT | {"question": "Which city?"}), "same text"),
        ("I live in Oslo.\n", "expected a fact in JSON"),
        ('{"text": "Hi.",', "cut short"),
    ],
)
def test_a_bad_fact_is_refused_with_its_line_and_the_cause(second, cause):
    with pytest.raises(InvalidFile, match=f"facts.jsonl, line 2: .*{cause}"):
        read_facts(save(lines(FACT) + second, "facts.jsonl"))
