import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from rich.console import Console

from tests.support.model import Reply
from turnfold.cli.eval_report import print_results
from turnfold.cli.main import main

SECRET = "The heron nests behind the boathouse."
FACT = {"text": "My locker code is QX7-4418.", "question": "What is my locker code?", "answer": "QX7-4418"}


@pytest.fixture(autouse=True)
def files():
    """54 turns, with one piece of evidence that is soon folded and one in the last turn."""
    texts = [f"Well, that was a pleasant enough chat about nothing much{'!' * n}" for n in range(1, 55)]
    texts[3], texts[53] = SECRET, "The ferry leaves at dusk."
    turns = [{"message": {"role": ("user", "assistant")[n % 2], "content": t}} for n, t in enumerate(texts)]
    questions = [
        {"question": "Where does the heron nest?", "answer": "boathouse", "kind": "old", "evidence": [4]},
        {"question": "When is the ferry?", "answer": None, "kind": "né\x1b[2J", "evidence": [54]},
    ]
    Path("chat.jsonl").write_text(json.dumps({"id": "chat", "turns": turns, "questions": questions}))
    Path("facts.jsonl").write_text(json.dumps(FACT))


def run(*arguments, **env):
    return CliRunner().invoke(main, ["eval", "chat.jsonl", *arguments], env=env, catch_exceptions=False)


def figures(rows, key, budget):
    return {row["method"]: row[key] for row in rows if row["budget"] == budget}


def test_a_run_on_embedded_servers_tells_the_methods_apart(model, database_url, sql):
    def reply(request):
        if request.body["model"] != "reader":
            return "They chatted about nothing much."
        return Reply(
            text=f"{'QX7-4418' * ('QX7-4418' in request.text)} {'boathouse' * (SECRET in request.text)}."
        )

    model.queue(Reply.error(500))
    model.script = reply
    done = run(
        *["--facts", "facts.jsonl", "--budget", "400,4000", "--answer-model", "reader", "--json"],
        **model.env,
        TURNFOLD_RETRY_SECONDS="0.02",
        TURNFOLD_SWEEP_SECONDS="0.05",
        TURNFOLD_DATABASE_URL=database_url,
    )
    found = json.loads(done.stdout)
    assert (done.exit_code, found["problems"]) == (0, [])
    assert sql("SELECT count(*) FROM turnfold.policies") == [(1,)]

    # Live, folds come at turns 21, 32, 43 and 54, and each takes 11 turns.
    [chat] = found["conversations"]
    assert (chat["turns"], chat["folds"], chat["summarized_through"]) == (55, 4, 44)
    assert chat["failed_attempts"] == 1
    assert "Failed attempts to fold: 1 (unavailable)" in found["notes"][-1]

    questions, facts = found["questions"], found["facts"]
    assert list(figures(questions, "evidence_recall", 400).values()) == [0.5, 0.5, 0.5, 1]
    assert list(figures(questions, "answer_score", 400).values()) == [0, 0, 0, 1]
    assert set(figures(questions, "answered", 400).values()) == {1}
    assert figures(questions, "evidence_recall", 4000)["truncation"] == 1
    assert figures(facts, "kept", 400) == {"truncation": 0, "summary": 0, "facts": 1, "recall": 1}
    assert list(figures(facts, "answer_score", 400).values()) == [0, 0, 1, 1]
    assert all(0 < row["mean_tokens"] <= row["max_tokens"] <= row["budget"] for row in questions + facts)

    with open("out.txt", "w", encoding="ascii") as terminal:
        print_results(Console(file=terminal, markup=False), found)
    rows = [line.split() for line in Path("out.txt").read_text().replace("|", " ").splitlines()]
    assert ["old", "1", "0.000", "0.000", "0.000", "1.000"] in rows
    assert ["n\\xe9\\x1b[2J", "1", *["1.000"] * 4] in rows
    assert ["All", "1", "0%", "0%", "100%", "100%"] in rows


def test_a_policy_file_sets_the_folds_and_the_budget_and_the_database_is_left_empty(database_url, sql):
    Path("policy.toml").write_text('name = "late"\nthreshold = 40\nmax_tokens = 900\n')
    done = run("--policy", "policy.toml", "--database-url", database_url)
    assert done.exit_code == 0
    assert "Folds: 1.\nSummarizer: local. Policy: late." in done.stdout
    assert "Evidence recall within 900 tokens" in done.stdout
    assert sql("SELECT id FROM turnfold.conversations UNION SELECT name FROM turnfold.workers") == []


def test_a_parked_fold_is_reported_beside_the_figures_and_fails_the_run(model, database_url):
    model.script = lambda request: Reply(text="")
    done = run("--database-url", database_url, **model.env, TURNFOLD_MAX_ATTEMPTS="1")
    assert done.exit_code == 1
    assert "Evidence recall within 3,000 tokens" in done.stdout
    assert "Problem: chat: a fold was parked. scripted gave an empty reply." in done.stdout


def test_a_wrong_key_stops_the_run_with_no_figures(model, database_url):
    model.script = lambda request: Reply.error(401, "Incorrect API key.", code="invalid_api_key")
    done = run("--database-url", database_url, **model.env)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "no fold has succeeded" in done.stderr


def test_a_database_that_holds_conversations_is_refused_and_left_alone(tf, database_url):
    tf.append("eval-1", {"role": "user", "content": "Mine."})
    done = run("--database-url", database_url)
    assert done.exit_code == 1
    assert "holds conversations" in done.stderr
    assert len(tf.history("eval-1")) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--budget", "3,000"], "as in 3000"),
        (["--budget", "3k"], "as in 3000"),
        (["--model", "some-model"], "no model is configured"),
        (["--max-answers", "1"], "need --answer-model"),
        (["--facts", "absent.jsonl"], "absent.jsonl cannot be read"),
        (["--policy", "absent.toml"], "absent.toml"),
        (["--max-turns", "2"], "nothing to ask"),
    ],
)
def test_a_mistake_is_named_before_any_server_starts(arguments, cause):
    done = run(*arguments)
    assert done.exit_code != 0
    assert cause in done.stderr
    assert "Playing" not in done.stderr
