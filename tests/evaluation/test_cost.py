import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from rich.console import Console

from tests.support.chats import chat
from tests.support.model import Reply
from turnfold.cli.eval_report import print_results
from turnfold.cli.main import main
from turnfold.messages.tokens import count_message

MESSAGES = chat(24, size=600)


@pytest.fixture(autouse=True)
def _file():
    """Two sittings a day apart, each past the size of a quiet fold and under the token threshold."""
    turns = [{"at": f"2024-03-0{1 + n // 12}T10:00:00Z", "message": m} for n, m in enumerate(MESSAGES)]
    questions = [{"question": "m0002", "evidence": [2]}]
    Path("chat.jsonl").write_text(json.dumps({"id": "chat", "turns": turns, "questions": questions}))


@pytest.fixture
def run(database_url):
    def run(*arguments, code=0, **env):
        command = ["eval", "chat.jsonl", "--json", "--database-url", database_url, *arguments]
        done = CliRunner().invoke(main, command, env=env, catch_exceptions=False)
        assert done.exit_code == code, done.stderr
        return json.loads(done.stdout)

    return run


def by_method(rows, budget=None):
    return {row["method"]: row for row in rows if budget in (None, row["budget"])}


def test_the_preset_folds_in_the_pauses_and_a_models_own_usage_is_billed(run, model):
    found = run("--preset", "cached", "--input-price", "1000000", **model.env)
    cost, methods = found["cost"], by_method(found["cost"]["methods"])
    assert (found["budgets"], found["recall_tokens"], cost["requests"]) == ([24_000], 1000, 12)
    assert found["conversations"][0]["folds"] == 2, "one between the sittings, and one after the last"

    sizes = [sum(map(count_message, MESSAGES[:end])) for end in range(1, 24, 2)]
    # Each request repeats the one before, except after the pause and while that was under 1,024 tokens.
    cached = sum(sizes[1:5]) + sum(sizes[6:11])
    assert cost["whole_history"]["total_cost"] == pytest.approx(sum(sizes) - 0.9 * cached)
    assert methods["truncation"]["total_ratio"] == 1

    sent = sum(request.prompt_tokens for request in model.requests)
    assert (cost["summarizer"]["prompt_tokens"], cost["summarizer"]["estimated"]) == (sent, False)
    folding = 0.1 * sent + 0.5 * cost["summarizer"]["completion_tokens"]
    assert methods["facts"]["total_cost"] == pytest.approx(methods["facts"]["input_cost"] + folding)
    assert methods["facts"]["input_ratio"] < methods["facts"]["total_ratio"] < 1
    assert by_method(found["questions"])["recall"]["evidence_recall"] == 1


def test_a_bill_that_was_not_reported_is_estimated_and_labelled(run, model):
    model.script = lambda request: Reply(summary="They talked of rivers and stones.", usage=False)
    found = run("--preset", "cached", "--budget", "500,24000", "--recall-tokens", "0", code=1, **model.env)
    bill, methods = found["cost"]["summarizer"], by_method(found["cost"]["methods"], 24_000)
    assert (bill["estimated"], bill["calls"]) == (True, 2)
    sent = sum(request.prompt_tokens for request in model.requests)
    assert bill["prompt_tokens"] == pytest.approx(sent, rel=0.1)

    assert methods["recall"]["total_cost"] == methods["facts"]["total_cost"]
    assert by_method(found["questions"], 24_000)["recall"]["evidence_recall"] == 0
    too_small = by_method(found["cost"]["methods"], 500).values()
    assert {(row["over_budget"], row["tokens"]) for row in too_small} == {(12, 6000)}

    out = Console(file=io.StringIO(), width=200)
    print_results(out, found)
    for words in ("Summarizer, est.", "Its bill is an estimate", "Requests that do not fit 500 tokens"):
        assert words in out.file.getvalue()


def test_untimed_turns_are_priced_by_a_stated_pause_and_the_local_summarizer_as_a_model(run):
    Path("chat.jsonl").write_text(json.dumps({"messages": MESSAGES}))
    found = run("--untimed-seconds", "900", "--preset", "cached")
    assert found["cost"]["summarizer"]["estimated"]
    assert found["cost"]["whole_history"]["cached_tokens"] == 0
    assert any("as if each came 900 s after" in note for note in found["notes"])


def test_pricing_can_be_skipped_and_the_folds_stay_the_same(run):
    found = run("--preset", "cached", "--skip-cost")
    assert (found["cost"], found["conversations"][0]["folds"]) == (None, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input-price", "$2"], "expected a plain number"),
        (["--cached-price", "nan"], "expected a plain number"),
        (["--cache-seconds", "-1"], "0 or more"),
        (["--input-price", "0"], "above 0"),
        (["--skip-cost", "--cache-seconds", "0"], "prices nothing"),
        (["--preset", "cached", "--policy", "a.toml"], "not both"),
    ],
)
def test_a_mistake_in_the_pricing_options_is_named(arguments, cause):
    done = CliRunner().invoke(main, ["eval", "chat.jsonl", *arguments])
    assert done.exit_code == 2
    assert cause in done.stderr
