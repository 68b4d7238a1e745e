"""Forks, and the copies of a turn that they make."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.integrations.scripting import doc_blocks
from tests.support.branches import WAITING, faults, said
from tests.support.chats import assistant, chat, system, user
from turnfold import (
    ConversationExists,
    InvalidMessage,
    Policy,
    UnknownConversation,
    UnknownTurn,
    models,
)

# `turnfold.fork` copies rows whole. Before you add a column here, decide whether a fork may inherit it.
CONSIDERED = {
    "conversations": """
        id policy last_seq last_user_seq leading_turns running_tokens settled_seq settled_tokens edits summary
        last_summary generation draft_summary draft_generation requested_seq due_at sweep_at lease lease_until
        worker attempts strikes failing_since failed_at retry_at parked error_kind error calls prompt_tokens
        completion_tokens updated_at changed_through redactions large_through analyzer reindex_from stalls
        alone piece_window quiet_at user_id title metadata created_at family corrections memory_at listed_at
        only_indexing
    """,
    "turns": """
        seq created_at running_tokens tokens counted pinned redacted role key message request utc_offset id
        metadata
    """,
    "summaries": """
        number generation parent first_seq last_seq through start_after reach resume_seq resume_offset
        seen_seq anchor held anthropic text facts_text facts tokens changes trimmed_chars settled_seq
        settled_tokens step decision model prompt_version calls prompt_tokens completion_tokens seconds worker
        created_at format reader state_items notes
    """,
    "facts": "generation seq digest text speaker date kind summary replaced_by replaced_in",
    "index_outlines": "page records encoder vector_bits vectors",
    "index_batches": "first_seq entries",
    "index_postings": "term block postings user_id",
}
NOT_COPIED = {"user_memory", "turn_digests"}  # a worker makes the first again, and the proxy the second
COPIED = sorted(CONSIDERED.keys() - {"conversations"})


def orders(count, start=1):
    return [
        user(f"My order number for crate {n} is ZX-{7000 + n}.") if n % 2 else assistant("Noted, thank you.")
        for n in range(start, start + count)
    ]


def rows_of(sql, id):
    query = "SELECT to_jsonb(t) - 'conversation_id' FROM turnfold.{} t WHERE conversation_id = %s ORDER BY 1"
    return {table: sql(query.format(table), [id]) for table in COPIED}


def test_every_table_and_column_of_a_conversation_was_considered():
    tables = {table.name: set(table.c.keys()) for table in models.conversations.metadata.tables.values()}
    owned = {name for name, columns in tables.items() if "conversation_id" in columns}
    assert owned - NOT_COPIED == set(COPIED)
    for name, considered in CONSIDERED.items():
        assert tables[name] - {"conversation_id", *considered.split()} == set(), name


def test_a_fork_keeps_what_holds_at_its_turn_and_calls_no_model(tf, start_worker, model, sql, database_url):
    start_worker(TURNFOLD_PLUGINS="tests.support.toy_encoder", TURNFOLD_ENCODER="toy")
    tf.set_policy(Policy(name="own", summary_role="user"))
    tf.append("a", system("Be brief."), user="ann", policy="own", metadata={"from": "web"})
    tf.update("a", title="Crates", metadata={"plan": "pro"})
    contexts = {}
    for start in range(1, 89, 22):
        last = tf.append("a", orders(22, start))
        tf.wait("a")
        contexts[last] = tf.context("a")
        if last == 45:
            sql("SELECT turnfold.index_merge('a')")
    before, calls = rows_of(sql, "a"), len(model.requests)
    assert all(before.values())
    assert before["index_outlines"][0][0]["vectors"]

    assert tf.fork("a", "whole") == 89
    assert rows_of(sql, "whole") == before
    whole = tf.conversation("whole")
    assert (whole.user, whole.title, whole.metadata) == ("ann", "Crates", {"plan": "pro"})
    assert [each.id for each in tf.conversations(user="ann")] == ["whole", "a"]
    assert sql("SELECT calls FROM turnfold.conversations WHERE id = 'whole'") == [(0,)]
    for seq, context in contexts.items():
        assert tf.fork("a", f"at{seq}", seq) == seq
        tf.wait(f"at{seq}")
        assert tf.context(f"at{seq}").messages == context.messages
    assert len(model.requests) == calls
    assert tf.search("at23", "ZX-7005")[0].seq == 6
    assert "ZX-7031" not in str(rows_of(sql, "at23"))

    for seq in (0, 1, 5, 14, 44, 64, 65):
        tf.fork("a", f"cut{seq}", seq)
        tf.wait(f"cut{seq}")
        assert [(t.id, t.metadata) for t in tf.history(f"cut{seq}")] == [
            (t.id, t.metadata) for t in tf.history("a")[:seq]
        ]
    assert faults(database_url) == []

    tf.redact("whole", 2)
    tf.rewind("at45", 3)
    tf.delete("at67")
    assert rows_of(sql, "a") == before
    tf.delete("a")
    assert tf.context("at89").messages == contexts[89].messages
    assert tf.append("at23", orders(22, 101)) == 45
    tf.wait("at23")
    tf.wait("whole")
    assert tf.context("at23").summarized_through == 35
    assert faults(database_url) == []


def test_a_fork_keeps_what_was_added_by_its_turn_and_all_that_was_forgotten(tf):
    tf.append("a", orders(4))
    tf.remember("a", "Ann likes tea.")
    tf.append("a", orders(2, 5))
    tf.remember("a", "Ann has a dog.")
    tf.forget(next(fact.id for fact in tf.facts("a") if "ZX-7001" in fact.text))
    for seq, added in [(2, []), (4, ["Ann likes tea."]), (6, ["Ann likes tea.", "Ann has a dog."])]:
        tf.fork("a", f"at{seq}", seq)
        known = [fact.text for fact in tf.facts(f"at{seq}")]
        assert sorted(text for text in known if "Ann" in text) == sorted(added)
        assert "ZX-7001" not in str(known)


def test_the_page_on_branches_runs(tf, database_url, monkeypatch):
    monkeypatch.setenv("TURNFOLD_DATABASE_URL", database_url)
    exec("\n".join([*doc_blocks("branches.md", "python"), "tf.close()"]), {})
    assert [each.id for each in tf.conversations(user="ada")] == ["quiz", "quiz-1", "trip-2", "trip"]


def test_a_refused_fork_stores_nothing_and_stays_in_its_tenant(tf, sql):
    acme = tf.tenant("acme")
    tf.append("a", chat(3))
    tf.append("taken", chat(1))
    for client, arguments, error in [
        (tf, ("missing", "b"), UnknownConversation),
        (acme, ("a", "b"), UnknownConversation),
        (tf, ("a", "taken"), ConversationExists),
        (tf, ("a", "a"), ConversationExists),
        (tf, ("a", "b", 4), UnknownTurn),
        (tf, ("a", "b", -1), InvalidMessage),
        (tf, ("a", "b", True), InvalidMessage),
        (tf, ("a", ""), InvalidMessage),
    ]:
        with pytest.raises(error):
            client.fork(*arguments)
    assert sql("SELECT count(*), count(family) FROM turnfold.conversations") == [(2, 0)]

    acme.append("a", user("Ours."))
    assert acme.fork("a", "taken") == 1
    assert (said(acme, "taken"), said(tf, "taken")) == ([user("Ours.")], chat(1))
    assert (acme.copies("a", 1), tf.copies("a", 1)) == (["taken"], [])


def test_a_fork_of_a_conversation_that_is_being_folded_folds_for_itself(
    tf, start_worker, model, database_url
):
    gate = model.hold()
    start_worker()
    tf.append("a", chat(22))
    gate.wait()
    tf.fork("a", "b")
    tf.wait("b")
    gate.release()
    tf.wait("a")
    assert tf.context("a").summarized_through == tf.context("b").summarized_through == 12
    assert faults(database_url) == []


def test_forks_are_whole_beside_appends_folds_rebuilds_and_edits(tf, start_worker, sql, database_url):
    start_worker()
    tf.set_policy(Policy(threshold=4, keep=2))
    tf.append("a", orders(10))

    def disturb(seed):
        chance = random.Random(seed)
        for n in range(25):
            last = tf.append("a", orders(4, 4 * n + 1))
            with suppress(UnknownTurn):
                match chance.randrange(8):
                    case 0:
                        tf.rewind("a", max(last - 6, 2))
                    case 1:
                        tf.redact("a", chance.randint(1, last), copies=True)
                    case 2:
                        sql("SELECT turnfold.rebuild('a')")

    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(disturb, seed) for seed in (1, 2)]
        for n in range(16):
            with suppress(UnknownTurn):
                tf.fork("a", f"b{n}", n if n % 2 else None)
        for writer in writers:
            writer.result()
    assert faults(database_url) == []
    assert sql("SELECT id FROM turnfold.turns GROUP BY id HAVING count(DISTINCT redacted) > 1") == []


def test_a_redaction_reaches_copies_only_when_asked_to(tf, sql):
    tf.append("a", [*chat(2), user("My card is 4111."), assistant("Noted.")])
    # As the previous release stored them.
    sql("UPDATE turnfold.turns SET id = NULL")
    tf.fork("a", "middle")
    tf.fork("middle", "leaf")
    tf.fork("a", "early", 2)
    tf.append("early", user("My card is 4111."))
    tf.fork("a", "other")
    tf.delete("middle")
    assert tf.copies("leaf", 3) == ["a", "other"]
    assert tf.copies("a", 1) == ["early", "leaf", "other"]
    assert tf.copies("early", 3) == []

    tf.redact("leaf", 3)
    assert said(tf, "a")[2] == user("My card is 4111.")
    tf.redact("leaf", 3, copies=True)
    assert sql("SELECT conversation_id FROM turnfold.turns WHERE message::text ~ '4111'") == [("early",)]
    for call in (lambda: tf.copies("a", 9), lambda: tf.redact("missing", 1, copies=True)):
        with pytest.raises(UnknownTurn):
            call()


@pytest.mark.parametrize("erasure", ["redact", "delete_user"])
def test_an_erasure_finds_a_fork_that_commits_while_it_waits(erasure, tf, sql, database_url, eventually):
    tf.append("a", user("My card is 4111."), user="ann")
    tf.fork("a", "b")
    with psycopg.connect(database_url) as connection, ThreadPoolExecutor() as threads:
        tf.fork("b", "late", connection=connection)
        assert tf.append("b", assistant("An append does not wait.")) == 2
        if erasure == "redact":
            erased = threads.submit(tf.redact, "a", 1, copies=True)
        else:
            erased = threads.submit(tf.delete_user, "ann")
        eventually(lambda: sql(WAITING))
        connection.commit()
        erased.result()
    assert sql("SELECT conversation_id FROM turnfold.turns WHERE message::text ~ '4111'") == []
