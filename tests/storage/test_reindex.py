"""An index is replaced a block at a time, while recall keeps working."""

from contextlib import closing

import pytest

from tests.support.chats import assistant, user
from turnfold.recall.analyzer import analyzer
from turnfold.storage import index, lanes
from turnfold.storage.batches import Batch
from turnfold.storage.database import Database
from turnfold.storage.verify import verify

TURNS = index.BLOCK_TURNS + 70
PLACES = (1, 64, 65, 4000, index.BLOCK_TURNS - 1, index.BLOCK_TURNS, index.BLOCK_TURNS + 1, TURNS)
CONTENTS = """
SELECT (SELECT md5(string_agg(term || postings, '' ORDER BY term, block)) FROM turnfold.index_postings),
    (SELECT md5(string_agg(records, '' ORDER BY page)) FROM turnfold.index_outlines)
"""


@pytest.fixture
def database(tf):
    with closing(Database(tf.settings)) as database:
        yield database


def contents(sql):
    sql("SELECT turnfold.index_merge('c')")
    return sql(CONTENTS)


def claim(tf, sql, database):
    tf.compact("c")
    sql("UPDATE turnfold.conversations SET lease = NULL")
    return database.run(lanes.claim_next("c", "", {}, "test", 60))


@pytest.mark.parametrize("block_bytes", [index.BLOCK_BYTES, 30_000], ids=["whole blocks", "huge turns"])
def test_another_analyzers_index_is_replaced_by_the_same_bytes_as_a_new_one(
    tf, sql, database, monkeypatch, block_bytes
):
    monkeypatch.setattr(index, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(
        "turnfold.recall.postings.date_terms", lambda day: []
    )  # these mark where batches begin
    tf.append("c", [user(f"walrus w{n}") if n in PLACES else assistant("fine") for n in range(1, TURNS + 1)])
    database.run(index.index_turns("c", claim(tf, sql, database).token, TURNS))
    fresh = contents(sql)
    for block, posting in ((0, 20), (1, 33_000)):
        sql("INSERT INTO turnfold.index_postings VALUES ('c', 'stem', %s, int4send(%s))", [block, posting])
    sql("UPDATE turnfold.conversations SET analyzer = 'rules0'")

    steps = 0
    while (lease := claim(tf, sql, database)).reindex_from:
        database.run(index.reindex_block("c", lease.token, lease.reindex_from, 0))
        steps += 1
        if block_bytes > 30_000:
            assert sorted(turn.seq for turn in tf.search("c", "walrus")) == list(PLACES)
    assert steps == (2 if block_bytes > 30_000 else 4)
    assert contents(sql) == fresh
    assert sql("SELECT analyzer FROM turnfold.conversations") == [(analyzer(),)]


def test_an_edit_wins_against_a_replacement_in_flight(tf, sql, database):
    tf.append("c", [user("walrus"), assistant("fine"), user("more")])
    database.run(index.index_turns("c", claim(tf, sql, database).token, 3))
    sql("SELECT turnfold.reindex('c')")
    program = index.reindex_block("c", claim(tf, sql, database).token, 1, 0)
    statement = next(program)
    while "index_replace" not in statement.sql:
        statement = program.send(database.execute(statement))
    tf.redact("c", 1)
    database.execute(statement)
    assert contents(sql) == [(None, None)]
    assert [fault for found in verify(tf.settings, [Batch("", None)]) for fault in found.faults] == []
