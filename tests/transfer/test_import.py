import gzip
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
import redis

from turnfold import Policy, Turnfold
from turnfold.settings import Settings
from turnfold.storage.database import Database
from turnfold.transfer import load, progress
from turnfold.transfer.load import Choices, Import
from turnfold.transfer.read import open_file
from turnfold.transfer.records import ReadOptions

START = datetime(2024, 3, 15, tzinfo=UTC)


def messages(count, words="turn"):
    return [{"role": ("user", "assistant")[n % 2], "content": f"{words} {n}"} for n in range(count)]


def chat(id, count, words="turn"):
    turns = [
        {"at": str(START + timedelta(minutes=n)), "message": m} for n, m in enumerate(messages(count, words))
    ]
    return {"id": id, "turns": turns}


def stored(tf, id):
    return [turn.message for turn in tf.history(id)]


@pytest.fixture
def checked(database_url, monkeypatch):
    """An import that has passed its first pass, and stores ten turns at a time."""
    monkeypatch.setattr(load, "BATCH_TURNS", 10)
    settings = Settings(database_url=database_url)
    database = Database(settings)

    def checked(path, progress):
        with open_file(path, ReadOptions()) as file:
            run = Import(settings, database, Choices())
            run.check(file, lambda done, total: None)
            run.store(file, progress)
        return run.stored

    yield checked
    database.close()


def test_an_import_keeps_ids_and_times_and_leaves_the_backlog_to_the_sweep(
    turnfold, save, tf, sql, redis_url, monkeypatch
):
    monkeypatch.setenv("TURNFOLD_REDIS_URL", redis_url)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    result = turnfold("import", save([chat("long", 30), chat("short", 2)], "c.jsonl"))
    assert "Imported 32 turns into 2 conversations." in result.stdout
    assert "Storing 100%, 32 of 32 turns" in result.stderr
    assert stored(tf, "long") == messages(30)
    assert [turn.created_at for turn in tf.history("short")] == [START, START + timedelta(minutes=1)]
    assert sql("SELECT id FROM turnfold.conversations WHERE sweep_at IS NOT NULL") == [("long",)]
    with redis.Redis.from_url(redis_url) as broker:
        assert broker.keys() == []


def test_a_second_run_adds_only_what_is_missing(turnfold, save, tf):
    turnfold("import", save([chat("same", 4), chat("grown", 4), chat("live", 4)]))
    tf.append("live", {"role": "user", "content": "live"})
    tf.redact("same", 2)
    result = turnfold("import", save([chat("new", 1), chat("same", 4), chat("grown", 6), chat("live", 4)]))
    assert "Imported 3 turns into 2 conversations. Already stored: 12 turns." in result.stdout
    assert stored(tf, "grown") == messages(6)
    assert len(stored(tf, "live")) == 5
    assert "turn 1" not in json.dumps(stored(tf, "same"))


def test_stored_turns_that_differ_stop_the_import_before_it_writes(turnfold, save, tf):
    tf.append("b", [*messages(2), {"role": "user", "content": "secret"}])
    path = save([chat("a", 2), chat("b", 4)], "c.jsonl")
    error = turnfold("import", path, status=1).stderr
    assert "line 2: turn 3 of conversation 'b' differs" in error
    assert "secret" not in error
    assert stored(tf, "a") == []

    assert "Skipped: 1 conversation." in turnfold("import", path, "--skip-conflicts").stdout
    assert (len(stored(tf, "a")), len(stored(tf, "b"))) == (2, 3)


@pytest.mark.parametrize(
    ("last", "error"),
    [
        ('{"id": "z", "messages": [{"role": "user", "content": "cut', "cut short"),
        (json.dumps(chat("z" * 300, 1)), "TURNFOLD_MAX_ID_LENGTH"),
        (json.dumps(chat("z", 1, "x" * 2000)), "TURNFOLD_MAX_MESSAGE_BYTES"),
        (json.dumps({"turnfold": 1, "policy": "gone"} | chat("z", 1)), "no policy named 'gone'"),
        (
            json.dumps({"turnfold": 1, "id": "z", "turns": [{"message": messages(1)[0], "key": "k"}] * 2}),
            "same key",
        ),
    ],
    ids=["json", "id", "size", "policy", "key"],
)
def test_a_fault_on_the_last_line_stores_nothing(turnfold, save, sql, monkeypatch, last, error):
    monkeypatch.setenv("TURNFOLD_MAX_MESSAGE_BYTES", "1000")
    result = turnfold("import", save(f"{json.dumps(chat('a', 3))}\n{last}", "c.jsonl"), status=1)
    assert re.search(f"c.jsonl, line 2: .*{error}.* Nothing was stored", result.stderr)
    assert sql("SELECT id FROM turnfold.conversations") == []


def test_an_interrupted_import_resumes_inside_a_conversation(checked, save, tf):
    def interrupt(done, total):
        raise KeyboardInterrupt

    path = save([chat("a", 35)])
    with pytest.raises(KeyboardInterrupt):
        checked(path, interrupt)
    assert len(stored(tf, "a")) == 10
    assert checked(path, lambda done, total: None).turns == 25
    assert stored(tf, "a") == messages(35)


def test_turns_that_another_import_stores_meanwhile_are_not_stored_again(checked, save, tf):
    def race(done, total):
        if done == 10:
            tf.append("a", messages(25)[10:])

    assert checked(save([chat("a", 35)]), race).turns == 20
    assert stored(tf, "a") == messages(35)


@pytest.mark.parametrize(
    "change", [lambda tf: tf.append("a", messages(1, "live")), lambda tf: tf.delete("a")]
)
def test_a_live_write_during_the_import_is_never_interleaved_with_it(checked, save, tf, change):
    with pytest.raises(load.InvalidFile, match=r"turn 11 .* during the import"):
        checked(save([chat("a", 35)]), lambda done, total: change(tf))
    assert messages(11)[10] not in stored(tf, "a")


def test_a_dry_run_stores_nothing_and_foretells_the_workers_calls(
    turnfold, save, tf, sql, model, start_worker
):
    words = "The parcel for the northern warehouse was weighed again and sent on. " * 8
    path = save([chat("long", 400, words), chat("due", 21), chat("short", 20)])
    output = turnfold("import", path, "--dry-run").stdout.replace(",", "")
    assert sql("SELECT id FROM turnfold.conversations") == []
    found = re.search(r"fold (\d+) conversations in about (\d+) model calls: about (\d+) prompt", output)
    conversations, calls, tokens = map(int, found.groups())

    turnfold("import", path)
    start_worker()
    for id in ("long", "due"):
        tf.wait(id, timeout=30)
    assert conversations == 2
    assert abs(calls - len(model.requests)) <= 1
    assert tokens == pytest.approx(sum(request.prompt_tokens for request in model.requests), rel=0.1)


def test_a_dry_run_needs_no_database_and_reads_a_pipe():
    command = [sys.executable, "-m", "turnfold", "import", "-", "--dry-run"]
    result = subprocess.run(
        command, input=json.dumps(messages(21)), capture_output=True, text=True, check=True
    )
    assert "Would import 21 turns into 1 conversation." in result.stdout
    assert "about 1 model call:" in result.stdout


ODD = [
    {"role": "system", "content": "Be brief."},
    {"z": 1, "content": "\0 \ud800 \u2028 \x1b[31m 東京 \r\n", "role": "user", "timestamp": "soon", "seq": 9},
    {
        "role": "assistant",
        "content": None,
        "numbers": [0.1, 1e-320, -0.0, 1.0, 10**40],
        "conversation_id": "x",
    },
    {"role": "user", "text": "no content", "from": "observation"},
    {"role": "user", "content": 5},
    {"type": "reasoning", "id": "rs_1", "summary": []},
    {"id": "ref"},
]
TURNS = """SELECT conversation_id, seq, created_at, tokens, pinned, redacted, role, key, message::text
           FROM turnfold.turns ORDER BY 1, 2"""


@pytest.mark.parametrize("name", ["backup.jsonl", "backup.jsonl.gz"])
def test_an_export_is_restored_exactly(turnfold, tf, sql, new_database, tmp_path, name):
    tf.set_policy(Policy(keep=4))
    tf.set_policy(Policy(name="support", threshold=50))
    tf.append(" odd/東京\n", ODD, key="first", at=datetime(1969, 7, 20, 20, 17, 40, 123456, tzinfo=UTC))
    tf.append("plain", messages(3), policy="support", key="k")
    tf.append("plain", messages(1, "pin"), pinned=True)
    tf.redact("plain", 2)
    tf.append("emptied", messages(1), policy="support")
    tf.rewind("emptied", 0)
    turnfold("export", tmp_path / name)

    url = new_database()
    turnfold("import", tmp_path / name, url=url)
    assert "Imported 0 turns" in turnfold("import", tmp_path / name, url=url).stdout
    data = (tmp_path / name).read_bytes()
    data = gzip.decompress(data) if name.endswith(".gz") else data
    assert turnfold("export", url=url).stdout_bytes == data
    assert len(data.decode().splitlines()) == 5
    with psycopg.connect(url) as connection:
        assert connection.execute(TURNS).fetchall() == sql(TURNS)
    with Turnfold(database_url=url) as restored:
        assert restored.append("plain", messages(3), key="k") == 3


def test_an_export_changes_a_policy_in_use_only_when_told_to(turnfold, tf, sql, new_database):
    url = new_database()
    with Turnfold(database_url=url) as other:
        other.set_policy(Policy(threshold=40))
        other.append("a", messages(1))
    export = turnfold("export", url=url).stdout
    tf.append("live", messages(1))
    assert "--policies keep" in turnfold("import", "-", input=export, status=1).stderr
    for choice, threshold in (("keep", 20), ("replace", 40)):
        turnfold("import", "-", "--policies", choice, input=export)
        assert sql("SELECT threshold FROM turnfold.policies") == [(threshold,)]


def test_new_conversations_take_the_chosen_policy(turnfold, save, tf, sql):
    tf.set_policy(Policy(name="archive"))
    tf.append("old", messages(1))
    path = save([chat("old", 2), chat("new", 2)])
    assert "no policy named 'archiv'" in turnfold("import", path, "--policy", "archiv", status=1).stderr
    turnfold("import", path, "--policy", "archive")
    assert dict(sql("SELECT id, policy FROM turnfold.conversations")) == {"old": "default", "new": "archive"}


def test_an_export_takes_only_the_chosen_conversations(turnfold, tf):
    for id in ("a%1", "ab", "c"):
        tf.append(id, messages(1))
    for args, ids in ((["--prefix", "a%"], ["a%1"]), (["--id", "c", "--id", "ab"], ["ab", "c"])):
        records = map(json.loads, turnfold("export", *args).stdout.splitlines())
        assert [record["id"] for record in records if "id" in record] == ids
    assert "no conversation 'd'" in turnfold("export", "--id", "d", status=1).stderr


def test_an_export_that_loses_its_connection_leaves_the_earlier_file(
    turnfold, tf, sql, tmp_path, monkeypatch
):
    @contextmanager
    def disconnecting(label, unit):
        sql("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
               WHERE datname = current_database() AND state = 'idle in transaction'""")
        yield lambda done, total: None

    tf.append("a", messages(2))
    (folder := tmp_path / "backups").mkdir()
    (folder / "b.jsonl").write_text("earlier")
    monkeypatch.setattr("turnfold.cli.export.show_progress", disconnecting)
    assert "Postgres cannot be reached" in turnfold("export", folder / "b.jsonl", status=1).stderr
    assert [path.read_text() for path in folder.iterdir()] == ["earlier"]
