"""Data and programs of the first release, which runs here from its commit."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.chats import ROUNDS, assistant, chat, system, user
from tests.support.release import RELEASE, extract_release
from tests.support.shapes import SHAPES, talk
from turnfold import Policy
from turnfold.migrations import downgrade, migrate
from turnfold.recall.analyzer import analyzer
from turnfold.storage.batches import Batch
from turnfold.storage.verify import verify

# Runs each line that it is sent, with that release's client, and answers with the result.
SHELL = """
import json, sys, threading, turnfold
from turnfold import Policy, Turnfold
from turnfold.migrations import latest_revision, migrate
assert latest_revision() == "0002", turnfold.__file__
migrate()
tf, stop, acknowledged, errors = Turnfold(), threading.Event(), [], []
def read(id, **options):
    context = tf.context(id, **options)
    return [context.messages, context.summarized_through, list(context.report.recalled)]
def traffic():
    while not stop.is_set():
        try:
            acknowledged.append(tf.append("busy", {"role": "user", "content": "Hello."}))
            tf.context("busy")
        except Exception as error:
            errors.append(repr(error))
for line in sys.stdin:
    code, args = json.loads(line)
    print(json.dumps(eval(code), default=repr), flush=True)
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if not extract_release(folder):
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    return folder


@pytest.fixture
def database_url(empty_database_url):
    return empty_database_url


@pytest.fixture
def old(release, database_url, redis_url):
    env = {"PYTHONPATH": str(release), "TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SHELL], env=os.environ | env, **pipes) as shell:

        def run(code, *args):
            print(json.dumps([code, args]), file=shell.stdin, flush=True)
            return json.loads(shell.stdout.readline())

        run("0")
        yield run


@pytest.fixture
def old_worker(old, release, start_worker):
    return start_worker(fresh=True, PYTHONPATH=release)


def faults(tf):
    return [
        (f.conversation, f.check, f.rows)
        for found in verify(tf.settings, [Batch("", None)])
        for f in found.faults
    ]


def test_what_it_stored_opens_whole_and_it_keeps_running_through_the_migration(
    old, old_worker, tf, db, sql, database_url, start_worker, eventually
):
    written = {
        form: [
            system("Be brief."),
            user("My locker is QX7-4418. \0"),
            *round("ab", "Found.", True),
            assistant("Yes."),
            *chat(15),
            *round("c", "Late.", True),
            assistant("Done."),
            user("Thanks."),
        ]
        for form, round in ROUNDS.items()
    }
    old("tf.set_policy(Policy('clear', steps=['clear_tool_results'], keep=2))")
    for id, messages in written.items():
        old("tf.append(*args, key='k'), tf.wait(args[0])", id, messages)
    old("tf.append('cleared', args[0], policy='clear'), tf.wait('cleared')", written["chat"])
    ids = [*written, "cleared"]
    without_query = {id: old("read(args[0])", id) for id in ids}
    before = {id: old("read(args[0], query='locker')", id) for id in ids}
    tables = ("turns", "summaries", "facts")
    stored = [
        sql(f"SELECT t::text FROM turnfold.{t} t WHERE conversation_id <> 'busy' ORDER BY 1") for t in tables
    ]

    old("(thread := threading.Thread(target=traffic)).start()")
    eventually(lambda: old("len(acknowledged)") > 30)
    migrate(database_url)
    passed = old("len(acknowledged)")
    eventually(lambda: old("errors[:1] or len(acknowledged) > args[0] + 30", passed))
    acknowledged, errors = old("stop.set(), thread.join(), tf.wait('busy'), acknowledged, errors")[3:]
    assert (errors, acknowledged) == ([], [turn.seq for turn in tf.history("busy")])

    for rows, table in zip(stored, tables, strict=True):
        now = sql(f"SELECT t::text FROM turnfold.{table} t WHERE conversation_id <> 'busy' ORDER BY 1")
        assert [text.rstrip(",)") for (text,) in now] == [text.rstrip(",)") for (text,) in rows]
    for id in ids:
        context = tf.context(id)
        assert [context.messages, context.summarized_through, []] == without_query[id]
        holding = {seq for seq in before[id][2] if "locker" in str(tf.history(id)[seq - 1].message)}
        assert holding <= set(tf.context(id, query="locker").report.recalled)
        assert old("read(args[0], query='locker')", id) == before[id]
        assert db.context(id)["messages"] == tf.context(id).messages
        assert [turn.message for turn in tf.history(id)] == written.get(id, written["chat"])
    assert tf.append("chat", written["chat"], key="k") == len(written["chat"])
    assert faults(tf) == []

    tf.append("short", user("I'm allergic to kiwi."), user="ada")
    tf.wait("short", timeout=None)  # although that release's worker will never index it

    # Both releases share conversations and policies, with a worker of either.
    tf.set_policy(Policy(layout="strict"))
    for worker in (lambda: None, lambda: (old_worker.stop(), start_worker())):
        worker()
        covered = tf.context("chat").summarized_through
        tf.append("chat", chat(6))
        old("tf.append('chat', args[0]), tf.wait('chat')", chat(6))
        assert old("read('chat')")[1] == tf.context("chat").summarized_through > covered
    tf.wait("short")
    assert sql("SELECT conversation_id FROM turnfold.user_memory") == [("short",)]
    assert old("tf.get_policy().keep, len(tf.search('chat', 'locker')), tf.rewind('chat', 30)") == [10, 1, 30]
    assert old("tf.redact('chat', 2), tf.wait('chat'), tf.delete('anthropic')") == [None, None, True]
    assert "QX7" not in str(tf.context("chat", query="locker").messages)
    assert faults(tf) == []

    tf.set_policy(Policy.cached(quiet_tokens=10))
    assert old("tf.append('quiet', args[0], policy='cached'), len(read('quiet')[0])", chat(30)) == [30, 30]
    assert sql("SELECT id FROM turnfold.conversations WHERE quiet_at > now()") == [("quiet",)]

    kept = tf.context("responses").summarized_through
    downgrade(database_url, "0002")
    assert old("read('responses')")[1] == kept


def test_turns_that_it_folded_unread_are_found_and_repaired(
    old, old_worker, tf, sql, database_url, start_worker, model, eventually
):
    ui, bedrock = SHAPES["vercel_ui"], SHAPES["bedrock"]
    written = {
        "ui": [ui.user("My order is QX7-4418."), *talk(ui, 23, start=2)],
        "state": [{"type": "configuration_update", "reasoning": {"effort": "high"}}, *chat(23)],
        "bedrock": [
            *talk(bedrock, 13),
            *bedrock.exchange(["a"], "x", "y"),
            bedrock.reply("Done."),
            *talk(bedrock, 8, 17),
        ],
        "plain": [{**message, "id": "m", "metadata": {"mood": "fine"}} for message in chat(24)],
    }
    for id, messages in written.items():
        old("tf.append(*args), tf.wait(args[0])", id, messages)
    assert "QX7-4418" not in "".join(request.text for request in model.requests)
    migrate(database_url)
    assert faults(tf) == [("state", "unread", 1), ("ui", "unread", 14)]
    assert tf.context("bedrock").report.left_out == [15]  # a result, whose call that release folded

    # The index waits until the last worker of that release has gone, and needs no model.
    start_worker()
    tf.append("ui", talk(ui, 12, start=25))
    tf.wait("ui")
    assert (sql("SELECT DISTINCT analyzer FROM turnfold.conversations"), tf.search("ui", "QX7-4418")) == (
        [(None,)],
        [],
    )
    old_worker.stop()
    calls = len(model.requests)
    current = (
        "SELECT bool_and(analyzer IS NOT DISTINCT FROM %s AND due_at IS NULL) FROM turnfold.conversations"
    )
    eventually(lambda: sql(current, [analyzer()]) == [(True,)])
    assert ([turn.seq for turn in tf.search("ui", "QX7-4418")], len(model.requests)) == ([1], calls)
    assert [fault[:2] for fault in faults(tf)] == [("state", "unread"), ("ui", "unread")]

    env = os.environ | {"TURNFOLD_DATABASE_URL": database_url}
    done = subprocess.run(
        [sys.executable, "-m", "turnfold", "rebuild", "--faulty"], env=env, capture_output=True, text=True
    )
    assert "Rebuilding 2 conversations." in done.stdout, done.stderr
    for id in written:
        tf.wait(id)
    assert "QX7-4418" in tf.context("ui").messages[0]["parts"][0]["text"]
    assert tf.context("state").messages[0] == written["state"][0]
    assert faults(tf) == []


def test_its_conversations_are_the_default_tenants_whatever_their_ids(old, old_worker, tf, db, database_url):
    marked = "\x1facme\x1fc"
    ids = [marked, f"\x1f\x1f{marked}", "\x1fx", "plain"]
    for id in ids:
        old("tf.append(*args), tf.wait(args[0])", id, [user(f"My locker is QX{len(id)}-4418."), *chat(23)])
    before = {
        id: (old("read(args[0])", id), old("tf.history(args[0])[0].created_at.timestamp()", id)) for id in ids
    }
    migrate(database_url)

    assert [each.id for each in tf.conversations()] == ids[::-1]
    for id, (read, began) in before.items():
        assert tf.context(id).messages == db.context(id)["messages"] == read[0]
        assert [turn.seq for turn in tf.search(id, f"QX{len(id)}-4418")] == [1]
        assert tf.conversation(id).created_at.timestamp() == began
    assert (tf.tenant("acme").conversations(), faults(tf)) == ([], [])

    last = tf.history(marked)[-1]
    assert old("tf.append(*args), read(args[0])[0][-1]", marked, user("Again.")) == [25, user("Again.")]
    assert (tf.conversations(limit=1)[0].id, tf.tenant("acme").conversations()) == (marked, [])
    assert tf.history(marked)[-2].id == last.id
    tf.rewind(marked, 23)
    tf.append(marked, last.message, at=last.created_at)
    assert tf.history(marked)[-1].id != last.id

    downgrade(database_url, "0002")
    assert [old("read(args[0])", id) for id in ids] == [read for read, _ in before.values()]
    migrate(database_url)
    assert [each.id for each in tf.conversations()] == [marked, *ids[:0:-1]]
