import json
import os
import pty
import signal
import subprocess
import sys

from click.testing import CliRunner

from tests.support import eventually, provider_errors
from tests.support.model import Gate, Reply
from turnfold.cli.main import main
from turnfold.messages.tokens import count_message

HOSTILE = "[red]x[/] \x1b[2J\x1b]0;title\x07\x9b\u202e :smile:"
SPELLED = r"[red]x[/] \x1b[2J\x1b]0;title\x07\x9b\u202e :smile:"


def test_an_empty_pool_says_what_to_start(cli, dead_redis_url):
    printed = cli("status", TURNFOLD_REDIS_URL=dead_redis_url)
    for words in ("none; start `turnfold worker`", "Redis cannot be reached", "0 conversations"):
        assert words in printed
    assert cli("status", "--json")["queue"] is None


def test_a_database_that_is_not_migrated_is_named_as_such(cli, empty_database_url):
    for command in (["status", "--watch"], ["verify"], ["show", "a"], ["prune"], ["policy", "list"]):
        assert "Run `turnfold migrate`" in cli(*command, "--database-url", empty_database_url, code=1)


def test_status_counts_running_parked_and_folded_conversations(tf, fold, model, start_worker, cli, redis_url):
    start_worker(name="one", TURNFOLD_MAX_ATTEMPTS=1)
    fold("done", 2)
    spent = sum(request.prompt_tokens for request in model.requests)
    totals = cli("status", "--json")["totals"]
    assert (totals["calls"], totals["prompt_tokens"], totals["turns"]) == (2, spent, 34)
    whole = sum(count_message(turn.message) for turn in tf.history("done"))
    assert totals["folded_away_tokens"] == totals["saved_tokens"] == whole - tf.context("done").tokens
    assert "saved" not in cli("status")

    gate = Gate()
    model.script = lambda request: Reply(gate=gate) if "slowly" in request.text else Reply(text="")
    tf.append("slow", [{"role": "user", "content": "Go slowly."}] * 22)
    tf.append(HOSTILE, [{"role": "user", "content": "Hello."}] * 22)
    gate.wait()
    eventually(lambda: cli("status", "--json")["backlog"]["parked"])

    status = cli("status", "--json", "--redis-url", redis_url)
    assert [status["backlog"][key] for key in ("due", "running", "parked", "unfolded_turns")] == [1, 1, 1, 22]
    assert status["backlog"]["oldest_wait_seconds"] > 0
    assert status["queue"]["reachable"]
    assert [(w["model"], w["running"], w["concurrency"]) for w in status["workers"]] == [(model.name, 1, 4)]
    assert [each["conversation"] for each in status["running"]] == ["slow"]
    assert [(e["conversation"], e["kind"], e["parked"]) for e in status["errors"]] == [
        (HOSTILE, "bad_reply", True)
    ]
    printed = cli("status")
    assert SPELLED in printed and "empty reply" in printed and "1 of 4" in printed
    assert "parked; `turnfold retry`" in cli("show", HOSTILE)


def test_a_watch_outlasts_an_outage_and_ends_quietly(own_postgres, database_url):
    arguments = ["status", "--watch", "--json", "--interval", "0.1", "--database-url", database_url]
    with subprocess.Popen([sys.executable, "-m", "turnfold", *arguments], stdout=subprocess.PIPE) as watch:
        try:
            readings = map(json.loads, watch.stdout)
            assert next(readings)["backlog"]["due"] == 0
            own_postgres.stop()
            assert "cannot be reached" in next(each for each in readings if "error" in each)["error"]
            own_postgres.start()
            assert next(each for each in readings if "error" not in each)["workers"] == []
        finally:
            watch.terminate()


def test_a_watch_in_a_terminal_redraws_and_gives_the_cursor_back(database_url, chat):
    ours, theirs = pty.openpty()
    # A test run in the background has inherited an ignored SIGINT.
    script = (
        "import signal; signal.signal(2, signal.default_int_handler); import turnfold.cli.main as m; m.main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "status",
        "--watch",
        "--interval",
        "0.1",
        "--database-url",
        database_url,
    ]
    screen = bytearray()

    def read_until(text):
        while text not in screen:
            screen.extend(os.read(ours, 4096))

    with subprocess.Popen(
        command, stdout=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    ) as watch:
        os.close(theirs)
        try:
            read_until(b"0 conversations")
            chat("a", 22)
            read_until(b"1 conversation, 22 turns")
        finally:
            watch.send_signal(signal.SIGINT)
        read_until(b"\x1b[?25h")
    os.close(ours)
    assert watch.returncode == 0


def test_show_gives_the_context_the_facts_and_the_chain(tf, fold, start_worker, cli):
    start_worker()
    fold("a", 2)
    shown = cli("show", "a", "--json")
    assert shown["context"]["messages"] == tf.context("a").messages
    assert [
        (s["number"], s["parent"], s["first_seq"], s["last_seq"], s["state"]) for s in shown["summaries"]
    ] == [
        (1, None, 1, 12, "superseded"),
        (2, 1, 13, 24, "current"),
    ]
    turns = tf.history("a")
    assert shown["facts"]
    assert all(fact["text"] in turns[fact["seq"] - 1].message["content"] for fact in shown["facts"])

    assert 5 in cli("show", "a", "--json", "--query", "ZX-7005")["context"]["report"]["recalled"]
    assert cli("show", "a", "--json", "--max-tokens", 200)["context"]["tokens"] <= 200
    printed = cli("show", "a", "--query", "ZX-7005")
    for words in ("1 to 24 summarized", "summary ", "recalled ", "13-24", "ago, current"):
        assert words in printed
    assert "to fit the budget" in cli("show", "a", "--max-tokens", 200)
    assert "the protected turns" in cli("show", "a", "--max-tokens", 1, code=1)
    assert "there is no conversation 'b'" in cli("show", "b", code=1)


def test_markup_and_escape_codes_stay_inert_wherever_they_come_from(tf, model, start_worker, cli):
    model.script = lambda request: f"The user gave an order number. {HOSTILE}"
    start_worker()
    said = {"role": "user", "name": HOSTILE, "content": f"My order number is ZX-7001 {HOSTILE}."}
    tf.append(HOSTILE, [said] * 21 + [{"role": "user", "content": "\0\ud800\r" + "long " * 500}])
    tf.wait(HOSTILE)

    for command in (["show"], ["show", "--full", "--query", "order"], ["policy", "explain"]):
        printed = cli(*command, HOSTILE, COLUMNS="300")
        assert printed.replace("\n", "").isprintable()
        assert printed.startswith(SPELLED)
    assert "more characters" in cli("show", HOSTILE)
    assert cli("show", HOSTILE, "--full").count("long") == 500
    assert cli("show", HOSTILE, "--json")["context"]["messages"] == tf.context(HOSTILE).messages


def test_a_long_backlog_is_shown_by_its_ends(chat, cli):
    chat("a", 100)
    printed, _, _ = cli("show", "a").partition("\nFacts")
    assert "ZX-7001" in printed and "ZX-7099" in printed and "ZX-7051" not in printed
    assert "40 more messages" in printed


def test_a_terminal_without_unicode_gets_escapes(tf, database_url):
    tf.append("a", {"role": "user", "content": "Zoë"})
    result = CliRunner(charset="ascii").invoke(main, ["show", "a", "--database-url", database_url])
    assert r"Zo\xeb" in result.output


def test_status_shows_what_a_worker_has_learned(cli, fold, model, start_worker, eventually):
    model.queue(provider_errors.OUTPUT_LIMIT, provider_errors.MUST_THINK[0])
    start_worker()
    fold("chat")
    lessons = ["TURNFOLD_REASONING_EFFORT=low", "TURNFOLD_REASONING_TOKENS=2048"]
    eventually(lambda: cli("status", "--json")["workers"][0]["learned"] == lessons)
    assert all(lesson in cli("status") for lesson in lessons)
