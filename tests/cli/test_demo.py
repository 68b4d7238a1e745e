import json
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support.model import Reply
from turnfold.cli.demo_report import truncate
from turnfold.cli.demo_sample import PLANTED, sample_messages
from turnfold.cli.main import main
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn


@pytest.fixture
def demo(server_folder, request):
    """Runs the command, and checks that it leaves no data behind."""
    scratch = server_folder / f"demo-{abs(hash(request.node.name))}"
    scratch.mkdir()
    scratch.chmod(0o711)

    def run(*arguments, **env):
        done = subprocess.run(
            [sys.executable, "-m", "turnfold", "demo", "--seconds", "0", *arguments],
            env={**os.environ, "COLUMNS": "160", "TMPDIR": str(scratch), **env},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert list(scratch.iterdir()) == []
        return done

    return run


def test_the_sample_states_each_fact_once_at_its_turn():
    messages = sample_messages()
    assert len(messages) > 50
    assert [fact.seq for fact in PLANTED] == [1, 5, 10]
    for fact in PLANTED:
        assert [n for n, message in enumerate(messages, 1) if fact.words in message["content"]] == [fact.seq]


def test_truncation_keeps_the_instructions_and_the_newest_turns_that_fit():
    messages = [{"role": "system", "content": "Be brief."}, *sample_messages()]
    turns = [Turn(seq, message) for seq, message in enumerate(messages, 1)]
    expected = [turns[0], *turns[-4:]]
    budget = sum(count_message(turn.message) for turn in expected)
    assert truncate(turns, budget) == expected
    assert truncate(turns, budget - 1) == [turns[0], *turns[-3:]]


def test_with_a_model_the_demo_folds_keeps_the_facts_and_asks_for_them(demo, model):
    def answer(request):
        for fact in PLANTED:
            if fact.question in request.messages[-1]["content"]:
                return Reply(text=f"It is {fact.words}." if fact.words in request.text else "I don't know.")

    model.script = answer
    done = demo(**model.env)
    assert done.returncode == 0, done.stderr
    assert "the model scripted" in done.stdout
    assert re.search(r"fold 1 +turns 1-\d+ by summarize", done.stdout)
    for fact in PLANTED:
        assert re.search(rf"{fact.words} +kept +lost", done.stdout)
        assert re.search(rf"right: It is {fact.words}\. +wrong: I don't know", done.stdout)
    assert re.search(r"append, on the request path +55 +[\d.]+ ms", done.stdout)


def test_without_a_model_the_demo_plays_a_file_says_so_and_keeps_its_text_inert(demo, tmp_path):
    messages = sample_messages()
    messages[-1]["content"] = "[/bold] \x1b[2J \u202e done"
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    # The demo must not touch a database that the settings name.
    (tmp_path / ".env").write_text("TURNFOLD_DATABASE_URL=postgresql:///absent?host=/nonexistent\n")
    done = demo("chat.json")
    assert done.returncode == 0, done.stderr
    assert "Summarizer: local" in done.stdout
    assert re.search(r"fold 1 +turns 1-\d+ by extract", done.stdout)
    assert re.search(r"4,200 euros in total\. +kept +lost", done.stdout)
    assert r"[/bold] \x1b[2J \u202e done" in done.stdout


def test_a_refused_key_ends_the_demo_with_the_cause(demo, model):
    model.script = Reply.error(401, "Incorrect API key provided.", code="invalid_api_key")
    done = demo(**model.env)
    assert done.returncode == 1
    assert "401" in done.stderr
    assert "TURNFOLD_MODEL=local" in done.stderr


def test_a_broken_file_is_refused_before_anything_starts(tmp_path):
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "Hi"},\n{"role": ')
    result = CliRunner().invoke(main, ["demo", "chat.json"])
    assert result.exit_code == 1
    assert "chat.json, line 2" in result.stderr
    assert result.stdout == ""
