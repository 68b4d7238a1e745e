import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.branches import WAITING
from tests.support.chats import assistant, chat, user
from tests.test_docs import blocks
from turnfold import (
    AsyncTurnfold,
    InvalidMessage,
    InvalidPolicy,
    LimitExceeded,
    Policy,
    UnknownConversation,
    UnknownTurn,
    UserConflict,
)
from turnfold.operations.cursors import read_cursor, write_cursor
from turnfold.storage import listing

AWKWARD = {"z": "nul \0, lone \ud800", "a": [1.5, None, {"%s": "'; --"}]}


def ids(page):
    return [each.id for each in page]


def pages(client, limit, **options):
    found, before = [], None
    while page := client.conversations(limit=limit, before=before, **options):
        found += page
        before = page[-1].cursor
    return found


def test_the_order_is_exact_through_any_appends_sweeps_and_page_sizes(tf):
    names = st.sampled_from(["a", "B", "é", "\x1facme\x1fa", "\x01", "a b"])
    clients = [tf, tf.tenant("acme"), tf.tenant("acme 2")]
    written = [{}, {}, {}]

    @settings(max_examples=20)
    @given(st.lists(st.none() | st.tuples(st.integers(0, 2), names), max_size=6), st.integers(1, 4))
    def holds(steps, limit):
        for step in steps:
            if step is None:
                tf.run(listing.list_idle(0))
                continue
            place, id = step
            written[place].pop(id, None)
            written[place][id] = owner = "\x1fada" if len(id) > 1 else "bo"
            clients[place].append(id, user("Hello."), user=owner)
        for client, owners in zip(clients, written, strict=True):
            assert [(c.id, c.user) for c in pages(client, limit)] == list(owners.items())[::-1]
            assert ids(pages(client, limit, user="bo")) == [id for id in owners if owners[id] == "bo"][::-1]

    holds()


def test_paging_is_stable_among_equal_times_and_while_others_write(tf, sql):
    sql(
        "INSERT INTO turnfold.conversations (id, updated_at, listed_at) "
        "SELECT n, at, CASE WHEN n % 3 > 0 THEN at END "
        "FROM generate_series(1000, 3999) n, CAST('2020-01-01Z' AS timestamptz) at"
    )
    expected = [str(n) for n in range(3999, 999, -1)]
    assert ids(pages(tf, 700)) == expected

    first = tf.conversations()
    for id in (first[3].id, "new", "3940"):
        tf.append(id, user("Hello."))
    tf.delete(first[-1].id)
    assert tf.run(listing.list_idle())
    second = tf.conversations(before=first[-1].cursor)
    assert ids(first + second) == [id for id in expected if id != "3940"][:100]
    assert ids(tf.conversations(limit=3)) == ["3940", "new", first[3].id]


def test_an_append_that_waited_for_a_later_one_does_not_move_the_conversation_down(
    tf, db, database_url, sql, eventually
):
    with ThreadPoolExecutor(1) as threads, psycopg.connect(database_url) as holder:
        tf.append("c", user("First."), connection=holder)
        waiting = threads.submit(db.append, "c", user("Third."))
        eventually(lambda: sql(WAITING))
        tf.append("c", user("Second."), connection=holder)
        listed = tf.conversation("c", connection=holder)
        holder.commit()
        assert waiting.result() == 3
    assert tf.conversations(before=listed.cursor) == []


def test_appends_update_their_row_in_place_and_a_page_reads_no_other_idle_row(tf, database_url, sql):
    sql(
        "INSERT INTO turnfold.conversations (id, user_id, updated_at, listed_at) "
        "SELECT n, 'ada', now(), now() FROM generate_series(1, 3000) n"
    )
    counts = "SELECT n_tup_upd, n_tup_hot_upd, seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables "
    counts += "WHERE relname = 'conversations'"
    with psycopg.connect(database_url) as connection:
        for options in ({}, {"user": "ada"}):
            assert len(tf.conversations(limit=5, connection=connection, **options)) == 5
        assert connection.execute(counts).fetchone()[2] <= 12
        for _ in range(8):
            tf.append("c", user("Hello."), user="ada", connection=connection)
        assert connection.execute(counts).fetchone()[:2] == (8, 7)


def test_a_worker_lists_idle_conversations_and_no_model_budget_or_index_sees_metadata(
    tf, db, sql, start_worker, model, eventually
):
    secret = {"note": "My locker is zanzibar. " * 500, **AWKWARD}
    tf.append("plain", chat(24))
    tf.append("marked", chat(24), user="zanzibar", metadata=secret)
    tf.update("marked", title="zanzibar", metadata=secret)
    tf.update_turn("marked", 24, metadata={"feedback": "zanzibar"})
    assert [t.tokens for t in tf.history("marked")] == [t.tokens for t in tf.history("plain")]
    sql("UPDATE turnfold.conversations SET listed_at = NULL")
    sql("UPDATE turnfold.conversations SET updated_at = now() - interval '6 minutes' WHERE id = 'plain'")
    start_worker()
    tf.wait("plain"), tf.wait("marked")

    listed = "SELECT id FROM turnfold.conversations WHERE listed_at = updated_at"
    eventually(lambda: sql(listed) == [("plain",)])
    assert model.requests
    assert not any("zanzibar" in request.text for request in model.requests)
    marked = tf.context("marked", max_tokens=300, query="zanzibar locker")
    assert marked.messages[1:] == tf.context("plain").messages[1:]
    assert db.context("marked")["messages"] == marked.messages
    assert "zanzibar" not in str(marked.messages)
    assert tf.search("marked", "zanzibar") == []
    assert tf.history("marked")[0].metadata == tf.conversation("marked").metadata == secret


def test_titles_and_metadata_are_set_merged_and_cleared_in_one_tenant(tf):
    acme = tf.tenant("acme")
    for client in (tf, acme):
        client.append("c", chat(2), metadata=[{"n": 1}, None], at=datetime(2001, 1, 1))
    before, other = acme.conversation("c"), tf.conversation("c")
    assert (before.user, before.title, before.metadata, before.last_seq) == (None, None, {}, 2)
    assert before.created_at == before.updated_at > datetime(2020, 1, 1, tzinfo=UTC)

    acme.update("c", title="Café 100%s\n", metadata=AWKWARD)
    acme.update("c", metadata={"a": None, "b": 2}, merge=True)
    acme.update("c")
    [after] = acme.conversations()
    assert (after.title, after.updated_at, after.cursor) == ("Café 100%s\n", before.updated_at, before.cursor)
    assert list(after.metadata.items()) == [("z", AWKWARD["z"]), ("a", None), ("b", 2)]
    acme.update("c", title="", metadata={})
    assert acme.conversation("c") == before

    acme.update_turn("c", 1, metadata=AWKWARD, merge=True)
    acme.update_turn("c", 2, metadata={"old": 1}, merge=True)
    acme.update_turn("c", 2, metadata={"feedback": "up"})
    assert [t.metadata for t in acme.history("c")] == [{"n": 1, **AWKWARD}, {"feedback": "up"}]
    assert (tf.conversation("c"), [t.metadata for t in tf.history("c")]) == (other, [{"n": 1}, {}])
    acme.redact("c", 1)
    assert acme.history("c")[0].metadata == {}
    assert tf.tenant("other").conversation("c") is None


def test_merges_at_the_same_time_lose_no_key(tf):
    tf.append("c", user("Hello."))

    def merge(n):
        tf.update("c", metadata={str(n): n}, merge=True)
        tf.update_turn("c", 1, metadata={str(n): n}, merge=True)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(merge, range(24)))
    assert tf.conversation("c").metadata == tf.history("c")[0].metadata == {str(n): n for n in range(24)}

    was = tf.run(listing.turn_metadata("c", 1))
    tf.rewind("c", 0)
    tf.append("c", user("Another."), metadata=json.loads(was[1]))
    assert not tf.run(listing.update_turn("c", 1, "{}", was))


def test_bad_input_is_named_and_changes_nothing(tf):
    tf.append("c", user("Hello."), user="ada", metadata={"a": "x" * 40_000})
    tf.update("c", title="Kept", metadata={"a": "x" * 40_000})
    before, large, loop = tf.conversation("c"), {"b": "x" * 40_000}, {}
    loop["self"] = loop
    wide = "".join(map(chr, random.Random(0).sample(range(0x20000, 0x2A6D0), 256)))  # four bytes each
    crowded = tf.tenant(wide[:128]).append
    for error, words, call in [
        (LimitExceeded, "1,001 characters", lambda: tf.update("c", title="x" * 1001, metadata={})),
        (InvalidMessage, "NUL", lambda: tf.update("c", title="a\0")),
        (InvalidMessage, "surrogate", lambda: tf.update("c", title="a\udc00")),
        (InvalidMessage, "title is of type int", lambda: tf.update("c", title=1)),
        (InvalidMessage, "pass a dict", lambda: tf.update("c", title="New", metadata=[])),
        (InvalidMessage, "not JSON", lambda: tf.update("c", metadata={"a": float("nan")})),
        (InvalidMessage, "bytes", lambda: tf.update("c", metadata={"data": b"x"})),
        (LimitExceeded, "nested", lambda: tf.update("c", metadata=loop)),
        (LimitExceeded, "MAX_METADATA_BYTES", lambda: tf.update("c", metadata={"a": "é" * 40_000})),
        (LimitExceeded, "merged", lambda: tf.update("c", title="New", metadata=large, merge=True)),
        (LimitExceeded, "merged", lambda: tf.update_turn("c", 1, metadata=large, merge=True)),
        (UnknownConversation, "append to it", lambda: tf.update("d", title="New")),
        (UnknownConversation, "append to it", lambda: tf.update("d", metadata={}, merge=True)),
        (UnknownTurn, "no turn 2", lambda: tf.update_turn("c", 2, metadata={})),
        (UnknownTurn, "no turn 1", lambda: tf.update_turn("d", 1, metadata={}, merge=True)),
        (InvalidMessage, "seq is 0", lambda: tf.update_turn("c", 0, metadata={})),
        (InvalidMessage, "list of 1 for 2", lambda: tf.append("c", chat(2), metadata=[{}])),
        (InvalidMessage, "metadata 2 of 2", lambda: tf.append("c", chat(2), metadata=[{}, 1])),
        (LimitExceeded, "together too long", lambda: crowded(wide[::-1], [], user=wide[1::2] + wide[::2])),
        (UserConflict, "another user", lambda: tf.append("c", user("Hi."), user="bo")),
        (InvalidMessage, "user is empty", lambda: tf.conversations(user="")),
        (InvalidMessage, "limit is 0", lambda: tf.conversations(limit=0)),
        (LimitExceeded, "1,000", lambda: tf.conversations(limit=1001)),
        (InvalidMessage, "type Conversation", lambda: tf.conversations(before=before)),
        (InvalidMessage, "not a cursor", lambda: tf.conversations(before="")),
        (InvalidMessage, "damaged", lambda: tf.conversations(before=before.cursor[:-2])),
        (InvalidMessage, "another tenant", lambda: tf.tenant("acme").conversations(before=before.cursor)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert tf.conversations() == [before]
    assert [list(turn.metadata) for turn in tf.history("c")] == [["a"]]


@given(st.datetimes(timezones=st.just(UTC)), st.text(min_size=1).filter(lambda id: "\0" not in id), st.text())
def test_a_cursor_reads_back_and_other_text_is_refused(at, id, other):
    cursor = write_cursor("acme", at, id)
    assert read_cursor("acme", cursor) == (at, id)
    assert cursor.replace("-", "").replace("_", "").isalnum()
    for damaged in (other, cursor[1:], f"{cursor}AA{other}"):
        with pytest.raises(InvalidMessage, match="cursor"):
            read_cursor("acme", damaged)


def test_a_user_is_set_once_ids_outlast_a_rewind_and_history_pages_backwards(tf):
    tf.append("c", chat(4))
    tf.append("c", chat(2), user="ada")
    tf.append("c", user("No user is named."))
    assert ids(tf.conversations(user="ada")) == ["c"]
    assert tf.tenant("acme").append("c", user("Hello."), user="bo") == 1

    earlier = tf.history("c")
    tf.rewind("c", 5)
    tf.append("c", [turn.message for turn in earlier[5:]], at=earlier[5].created_at)
    later = tf.history("c")
    assert [a.id == b.id for a, b in zip(earlier, later, strict=True)] == [True] * 5 + [False] * 2
    assert len({turn.id for turn in earlier + later}) == 9

    def seqs(**options):
        return [turn.seq for turn in tf.history("c", **options)]

    assert [seqs(before=n, limit=3) for n in (10**12, 5, 2, 1, 0)] == [[5, 6, 7], [2, 3, 4], [1], [], []]
    assert seqs(after=2, before=6) == [3, 4, 5]


def test_a_tenants_own_policy_stands_in_front_of_the_shared_one(tf, sql):
    acme, other = tf.tenant("acme"), tf.tenant("other")
    acme.set_policy(Policy(threshold=2, keep=1))
    acme.set_policy(Policy("own"))
    tf.set_policy(Policy("shared", keep=3))
    for client in (tf, acme, other):
        client.append("c", chat(4))
    assert [client.get_policy().threshold for client in (tf, acme, other)] == [20, 2, 20]
    assert sql("SELECT turnfold.tenant_of(id) FROM turnfold.conversations WHERE due_at IS NOT NULL") == [
        ("acme",)
    ]
    assert acme.get_policy("shared").keep == 3
    for client in (tf, other):
        for name in ("own", "\x1facme\x1fown"):
            with pytest.raises(InvalidPolicy):
                client.append("c", assistant("Hello."), policy=name)
            with pytest.raises(InvalidPolicy):
                client.get_policy(name)


def test_the_async_client_and_a_callers_transaction_do_the_same(tf, database_url):
    async def story():
        async with AsyncTurnfold(database_url) as client:
            acme = client.tenant("acme")
            for id in "ab":
                await acme.append(id, user("Hello."), user="ada")
            await acme.update("a", title="First", metadata={"a": 1}, merge=True)
            await acme.update_turn("a", 1, metadata={"b": 2})
            return await acme.conversations(user="ada", before=(await acme.conversation("b")).cursor)

    acme = tf.tenant("acme")
    assert asyncio.run(story()) == [stored := acme.conversation("a")]
    engine = sa.create_engine(database_url.replace("://", "+psycopg://", 1), poolclass=sa.NullPool)
    with engine.connect() as own:
        acme.update("a", title="Second", metadata={"c": 3}, merge=True, connection=own)
        acme.update_turn("a", 1, metadata={"d": 4}, merge=True, connection=own)
        [seen] = acme.conversations(before=acme.conversation("b").cursor, connection=own)
        assert (seen.title, seen.metadata) == ("Second", {"a": 1, "c": 3})
    assert (acme.conversation("a"), acme.history("a")[0].metadata) == (stored, {"b": 2})


def test_the_examples_in_the_docs_run(tf, monkeypatch, capsys):
    monkeypatch.setattr("turnfold.Turnfold", lambda: tf)
    exec("\n".join(blocks("docs/conversations.md")), {})
    assert capsys.readouterr().out == "chat-42 Late order 2\n['chat-42']\n"
