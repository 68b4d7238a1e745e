"""Recall and search by meaning, with real workers and a toy encoder."""

import asyncio
import json
from uuid import uuid4

import psycopg
import pytest
from click.testing import CliRunner

from tests.support.chats import assistant, user
from tests.support.toy_encoder import BRITTLE, OTHER, TOY
from turnfold import AsyncTurnfold, Turnfold
from turnfold.cli.main import main
from turnfold.encoders.vectors import Vectorizer
from turnfold.integrations.tools import run_tool
from turnfold.recall import others
from turnfold.storage import index, vectors

PREFERENCE, QUESTION = "I avoid hotels with nightlife.", "Where to stay in Las Vegas?"
VECTORS = "SELECT coalesce(sum(length(vectors) / vector_bits), 0) FROM turnfold.index_outlines"
INDEXED = "SELECT turnfold.indexed_through('c')"


def chatter(count, start=0):
    return [
        (assistant if n % 2 else user)(f"item{n % 50} item{n % 7} too") for n in range(start, start + count)
    ]


HISTORY = [*chatter(4), user(PREFERENCE), *chatter(95, 5)]


@pytest.fixture
def encoding(start_worker):
    def start(encoder="toy", **env):
        plugins = "tests.support.toy_encoder"
        return start_worker(TURNFOLD_MODEL="local", TURNFOLD_PLUGINS=plugins, TURNFOLD_ENCODER=encoder, **env)

    return start


@pytest.fixture
def semantic(database_url, redis_url):
    with Turnfold(database_url, redis_url, encoder=TOY) as client:
        yield client


def folded(tf, history=HISTORY):
    tf.append("c", history)
    tf.wait("c")


def report(tf):
    return tf.context("c", query=QUESTION, max_tokens=2000, recall_tokens=120).report


def test_a_question_finds_a_turn_with_which_it_shares_no_word(tf, semantic, encoding, database_url):
    encoding()
    folded(tf)
    assert (report(tf).recalled, report(tf).matched_by, tf.search("c", QUESTION)) == ((), "words", [])
    found = report(semantic)
    assert (found.recalled, found.matched_by, found.encoder_note) == ([5], "words and meaning", None)
    assert [turn.seq for turn in semantic.search("c", QUESTION)] == [5]
    assert PREFERENCE in run_tool(semantic, "c", {"query": "lodging"})
    assert not semantic.context("c", query="Explain quantum tunnelling.").report.recalled

    async def read():
        async with AsyncTurnfold(database_url, encoder="toy") as client:
            return (await client.context("c", query=QUESTION, max_tokens=2000, recall_tokens=120)).report

    assert asyncio.run(read()) == found


def test_meaning_reaches_a_users_other_conversations_also_when_only_their_best_pages_are_read(
    tf, semantic, encoding, monkeypatch
):
    encoding()
    for n in range(6):
        history = [*chatter(70), user(PREFERENCE), *chatter(9, 1)] if n == 1 else chatter(18)
        tf.append(f"c{n}", [*history, user(f"Locker number {n}71 is mine.")], user="ada")
        tf.wait(f"c{n}")
    tf.append("now", user("Hello."), user="ada")

    def recalled(client, query):
        report = client.context("now", query=query, scope="user", recall_tokens=200).report
        return [(each.conversation, each.seq) for each in report.elsewhere if each.kind == "turn"]

    assert ("c1", 71) not in recalled(tf, QUESTION)
    for whole in (others.WHOLE_TURNS, 64):
        monkeypatch.setattr(others, "WHOLE_TURNS", whole)
        monkeypatch.setattr(others, "MAX_PAGES", 2)
        assert ("c1", 71) in recalled(semantic, QUESTION)
        assert ("c5", 19) in recalled(semantic, "Whose is locker 571?")
    found = semantic.search("now", QUESTION, scope="user")
    assert [(turn.conversation, turn.seq) for turn in found] == [("c1", 71)]


def test_search_puts_the_query_as_written_before_what_is_only_like_it(tf, semantic, encoding):
    encoding()
    folded(tf, [user("hotels"), user("Cheap lodging near the old harbour wall"), *chatter(40)])
    assert [turn.seq for turn in semantic.search("c", "lodging")] == [2, 1]


def test_workers_fill_in_older_conversations_and_replace_another_encoders_vectors(
    tf, semantic, start_worker, encoding, sql, eventually, database_url
):
    worker = start_worker(TURNFOLD_MODEL="local")
    folded(tf)
    assert report(semantic).matched_by == "words"
    assert "no vectors yet" in report(semantic).encoder_note
    worker.stop()

    worker = encoding("other")
    eventually(lambda: sql(VECTORS) == sql(INDEXED))
    assert report(semantic).matched_by == "words"
    assert "another encoder's" in report(semantic).encoder_note
    with Turnfold(database_url, encoder=OTHER) as other:
        assert 5 in report(other).recalled
    worker.stop()

    encoding()
    eventually(lambda: report(semantic).encoder_note is None)
    assert report(semantic).recalled == [5]
    assert sql("SELECT count(*) FROM turnfold.summaries") == [(1,)]


def test_edits_erase_vectors_in_their_own_transaction(tf, semantic, encoding, sql):
    worker = encoding()
    folded(tf)
    worker.stop()
    tf.rewind("c", 70)
    assert sql(VECTORS) == [(70,)]
    tf.redact("c", 5)
    assert sql(VECTORS) == [(4,)]

    encoding()
    tf.wait("c")
    assert sql(VECTORS) == sql(INDEXED) > [(50,)]
    assert semantic.search("c", QUESTION) == []
    tf.delete("c")
    assert sql(VECTORS) == [(0,)]


@pytest.fixture
def leased(tf, sql):
    """Indexes a history as a worker would, and gives the lease."""

    def load(history):
        tf.append("c", history)
        sql("UPDATE turnfold.conversations SET lease = %s", [lease := uuid4()])
        tf.run(index.index_turns("c", lease, len(history)))
        return lease

    return load


def test_vectors_of_a_turn_that_was_redacted_meanwhile_are_not_stored(tf, leased, sql):
    class Overtaken(Vectorizer):
        def encode(self, texts):
            with Turnfold(tf.settings.database_url) as other:
                other.redact("c", 100)
            return super().encode(texts)

    tf.run(vectors.encode_turns("c", leased(HISTORY), Overtaken(TOY), 60))
    assert sql(VECTORS) == [(0,)]


def test_an_edit_with_an_older_snapshot_cannot_leave_vectors_behind(tf, leased, database_url):
    lease = leased(HISTORY)
    with psycopg.connect(database_url) as editor:
        editor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        editor.execute("SELECT 1")
        tf.run(vectors.encode_turns("c", lease, Vectorizer(TOY), 60))
        with pytest.raises(psycopg.errors.SerializationFailure):
            editor.execute("SELECT turnfold.rewind('c', 3, NULL)")


def test_a_long_history_is_encoded_in_turns_with_other_work(tf, semantic, leased, encoding, sql):
    tf.run(vectors.encode_turns("c", leased(HISTORY), Vectorizer(TOY), 1e-9))
    assert sql(VECTORS) == [(36,)]
    assert sql("SELECT reindex_from FROM turnfold.conversations") == [(101,)]
    sql("UPDATE turnfold.conversations SET lease = NULL")
    encoding()
    tf.wait("c")
    assert sql(VECTORS) == [(100,)]
    assert report(semantic).recalled == [5]


def test_meaning_reaches_the_start_of_a_conversation_too_long_to_rank_whole(tf, semantic, leased, sql):
    tf.run(vectors.encode_turns("c", leased([*HISTORY, *chatter(4300)]), Vectorizer(TOY), 60))
    assert 5 in report(semantic).recalled
    assert semantic.search("c", QUESTION)[0].seq == 5


def test_an_encoder_that_fails_stops_no_fold_and_no_read_and_leaks_no_text(tf, encoding, database_url):
    worker = encoding("brittle")
    folded(tf, [user("The poison is in the shed."), *HISTORY])
    assert tf.context("c").summarized_through
    assert "ValueError" in worker.events("encoding_failed")[0]["error"]
    assert "shed" not in worker.log
    with Turnfold(database_url, encoder=BRITTLE) as client:
        found = client.context("c", query="Where is the poison?").report
        assert client.search("c", "poison")[0].seq == 1
        assert client.search("c", QUESTION)[0].seq == 6
    assert 1 in found.recalled
    assert (found.matched_by, "poison" in found.encoder_note) == ("words", False)


def test_verify_finds_a_vector_past_the_end_and_rebuild_makes_all_again(
    tf, encoding, sql, database_url, redis_url
):
    def run(*arguments, **env):
        env |= {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
        return CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)

    def doctor(**env):
        checks = json.loads(run("doctor", "--json", "--skip-model", **env).stdout)["checks"]
        return {check["check"]: check["result"] for check in checks}

    encoding()
    folded(tf)
    stored = sql("SELECT vectors FROM turnfold.index_outlines ORDER BY page")
    assert run("verify").exit_code == 0
    sql("UPDATE turnfold.index_outlines SET vectors = ~vectors || vectors")
    assert "holds a vector" in run("verify").output
    run("rebuild", "--faulty", "--index")
    tf.wait("c")
    assert sql("SELECT vectors FROM turnfold.index_outlines ORDER BY page") == stored
    assert doctor(TURNFOLD_ENCODER="toy").items() >= {"encoder": "ok", "workers": "ok"}.items()
    assert doctor(TURNFOLD_ENCODER="other")["encoder"] == doctor()["encoder"] == "warn"
