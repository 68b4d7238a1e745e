import random
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psycopg
import pytest

from turnfold.migrations import downgrade, migrate
from turnfold.recall.postings import key
from turnfold.recall.query import parse
from turnfold.storage import finding, index

WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def notes(count):
    rng = random.Random(count)
    return [f"note n{seq}x on w{rng.randrange(30)}x" for seq in range(1, count + 1)]


def without_dates(contents):
    """Each batch marks its first turn's date, so those marks depend on where batches were cut."""
    marks = {key(term).to_bytes(4) for term in ("@3-0", "@3-1")}
    return contents[0], [pair for pair in contents[1] if pair[:4] not in marks]


def test_the_index_is_the_same_whether_built_fold_by_fold_or_at_once(indexer, sql):
    indexer.load("folds", notes(600), step=11)
    indexer.load("once", notes(600))
    assert without_dates(indexer.contents("folds")) == without_dates(indexer.contents("once"))
    [(batches,)] = sql("SELECT count(*) FROM turnfold.index_batches WHERE conversation_id = 'folds'")
    assert batches < 24


def test_turns_in_hand_cost_one_statement_and_repeating_them_changes_nothing(indexer, tf):
    indexer.write("c", notes(22))
    lease, turns = indexer.lease("c"), tf.history("c")
    indexer.run(index.index_turns("c", lease, 11, turns))
    assert (len(indexer.statements), indexer.through("c")) == (1, 11)
    before = indexer.contents("c")
    indexer.run(index.index_turns("c", lease, 11, turns))
    indexer.run(index.index_turns("c", lease, 5))
    assert indexer.contents("c") == before


@pytest.mark.parametrize("held", [slice(0, 30), slice(20, 30), slice(5, 15)])
def test_gaps_and_overlaps_around_the_turns_in_hand_are_filled_exactly(indexer, tf, held):
    indexer.load("whole", notes(30))
    indexer.write("c", notes(30))
    indexer.index("c", 10)
    indexer.run(index.index_turns("c", indexer.lease("c"), 30, tf.history("c")[held]))
    assert without_dates(indexer.contents("c")) == without_dates(indexer.contents("whole"))


def test_a_backlog_is_read_in_batches_of_bounded_size(indexer, monkeypatch):
    monkeypatch.setattr(index, "BATCH_TOKENS", 1000)
    indexer.load("c", ["word " * 1500] * 4)
    assert indexer.through("c") == 4
    assert sum("index_turns_next" in statement.sql for statement in indexer.statements) == 4


def test_nothing_is_written_without_the_lease(indexer):
    indexer.write("c", notes(5))
    indexer.lease("c")
    indexer.run(index.index_turns("c", uuid4(), 5))
    indexer.run(index.index_turns("unknown", uuid4(), 5))
    assert indexer.contents("c") == ([], [])


@pytest.mark.parametrize(
    "edit",
    ["UPDATE turnfold.conversations SET lease = NULL", "SELECT turnfold.delete_conversation('c')"],
)
def test_a_write_that_waited_for_an_edit_writes_nothing(indexer, tf, database_url, sql, eventually, edit):
    indexer.write("c", notes(5))
    program = index.index_turns("c", indexer.lease("c"), 5, tf.history("c"))
    with ThreadPoolExecutor(1) as pool, psycopg.connect(database_url) as editor:
        editor.execute("SELECT FROM turnfold.conversations FOR UPDATE")
        writing = pool.submit(indexer.run, program)
        eventually(lambda: sql(WAITING))
        editor.execute(edit)
        editor.commit()
        writing.result()
    assert indexer.contents("c") == ([], [])


def test_an_open_write_blocks_no_append_and_its_twin_adds_nothing(indexer, tf, database_url, sql, eventually):
    indexer.write("c", notes(5))
    lease, turns = indexer.lease("c"), tf.history("c")
    with ThreadPoolExecutor(1) as pool, psycopg.connect(database_url) as first:
        statement = next(index.index_turns("c", lease, 5, turns))
        first.execute(statement.sql, statement.params)
        assert tf.append("c", {"role": "user", "content": "more"}) == 6
        twin = pool.submit(indexer.run, index.index_turns("c", lease, 5, turns))
        eventually(lambda: sql(WAITING))
        first.commit()
        twin.result()
    _, pairs = indexer.contents("c")
    assert (indexer.through("c"), len(pairs)) == (5, len(set(pairs)))


def test_unindexing_leaves_exactly_the_index_of_the_earlier_turns(indexer, sql):
    texts = notes(300)
    indexer.load("c", texts, step=11)
    indexer.load("other", texts)
    other = indexer.contents("other")
    # Above the index, inside a batch, at the last merge, inside the merged part, around a page's end.
    for seq in (400, 290, 264, 263, 129, 128, 127, 1):
        sql("SELECT turnfold.unindex_after('c', %s)", (seq,))
        indexer.load(f"first-{seq}", texts[:seq], step=11)
        assert indexer.contents("c") == indexer.contents(f"first-{seq}")
    indexer.index("c", 300)
    assert without_dates(indexer.contents("c")) == without_dates(other)
    sql("SELECT turnfold.unindex_after('c', 0)")
    for table in ("index_outlines", "index_batches", "index_postings"):
        assert sql(f"SELECT 1 FROM turnfold.{table} WHERE conversation_id = 'c'") == []
    assert indexer.contents("other") == other


@pytest.mark.parametrize(
    "edit", [lambda tf: tf.redact("c", 7), lambda tf: tf.rewind("c", 6), lambda tf: tf.delete("c")]
)
def test_an_edit_erases_a_turns_terms(indexer, tf, edit):
    indexer.load("c", [*notes(6), "the walrus", *notes(280)], step=11)
    edit(tf)
    assert not any(pair.startswith(key("walrus").to_bytes(4)) for pair in indexer.contents("c")[1])
    assert indexer.recall("c", "walrus") is None
    assert tf.search("c", "walrus") == []


def test_a_long_conversation_is_recalled_from_every_part_with_bounded_reads(indexer, sql):
    texts = ["the usual chatter"] * 9000
    needles = {1: "alpha", 64: "bravo?", 4500: "charlie", 8191: "delta", 8192: "echo", 9000: "foxtrot"}
    for seq, word in needles.items():
        texts[seq - 1] = f"usual {word}"
    indexer.write("c", texts[:3000])
    indexer.write("c", texts[3000:3020], day=40)
    indexer.index("c", indexer.write("c", texts[3020:], day=200))
    for seq, word in needles.items():
        assert seq in indexer.recall("c", f"usual chatter {word}").seqs
    assert 65 in indexer.recall("c", "bravo").seqs
    assert set(indexer.recall("c", "10 April 2024", room=100).seqs) <= set(range(3001, 3021))
    assert indexer.recall("c", "usual").seqs
    assert indexer.recall("c", "walrus") is None

    lookup = next(finding.rank("c", parse("usual chatter"), 200))
    [(_, merged, pending, outline)] = sql(lookup.sql, lookup.params)
    assert len(merged) < 4 * finding.MIN_POSTINGS
    assert len(pending or b"") < 48_000
    assert outline is None

    sql("SELECT turnfold.unindex_after('c', 8191)")
    assert indexer.recall("c", "echo") is None
    assert 8191 in indexer.recall("c", "delta").seqs


def test_the_index_is_rebuilt_after_its_migration_goes_down_and_up(indexer, database_url, sql):
    indexer.load("c", ["a walrus"])
    downgrade(database_url, "0001")
    names = "SELECT proname FROM pg_proc WHERE pronamespace = 'turnfold'::regnamespace AND proname ~ 'index'"
    assert sql(names) == []
    migrate(database_url)
    indexer.index("c", 1)
    assert indexer.recall("c", "walrus").seqs == (1,)
