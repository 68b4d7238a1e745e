import psycopg

from turnfold.storage import prune

NUMBERS = "SELECT array_agg(number ORDER BY number) FROM turnfold.summaries"


def test_the_newest_summaries_stay_and_a_rewind_to_them_costs_no_call(
    tf, fold, model, start_worker, cli, sql, monkeypatch
):
    monkeypatch.setattr(prune, "BATCH_ROWS", 2)
    start_worker()
    fold("a", 6)
    before, facts = tf.context("a"), sql("SELECT count(*) FROM turnfold.facts")

    assert cli("prune", "--dry-run") == "Would delete 3 superseded summaries and 0 facts.\n"
    assert sql(NUMBERS) == [([1, 2, 3, 4, 5, 6],)]
    assert cli("prune") == "Deleted 3 superseded summaries and 0 facts.\n"
    assert sql(NUMBERS) == [([4, 5, 6],)]
    assert (tf.context("a").messages, sql("SELECT count(*) FROM turnfold.facts")) == (before.messages, facts)
    cli("verify")

    tf.rewind("a", 55)
    tf.wait("a")
    assert (tf.context("a").summarized_through, len(model.requests)) == (48, 6)

    tf.rewind("a", 30)
    tf.wait("a")
    assert (tf.context("a").summarized_through, tf.context("a").report.left_out) == (20, [])
    cli("verify")


def test_the_summary_that_an_open_rewind_goes_back_to_is_not_pruned(
    tf, fold, start_worker, cli, database_url
):
    start_worker()
    fold("a", 3)
    with psycopg.connect(database_url) as editor:
        editor.execute("SELECT turnfold.rewind('a', 20, NULL)")
        assert cli("prune", "--keep", 1, "--json")["summaries"] == 0
    assert tf.context("a").summarized_through == 12
    cli("verify")


def test_idle_conversations_are_deleted_only_when_asked(tf, chat, fold, start_worker, cli, sql, database_url):
    start_worker()
    fold("idle", 2)
    for id in ("recent", "waking"):
        chat(id, 2)
    sql("UPDATE turnfold.conversations SET updated_at = now() - interval '31 days' WHERE id <> 'recent'")

    assert cli("prune", "--json")["conversations"] == 0
    assert cli("prune", "--idle-days", 32, "--json")["conversations"] == 0
    assert cli("prune", "--idle-days", 30, "--keep", 1, "--dry-run").splitlines() == [
        "Would delete 0 superseded summaries and 0 facts.",
        "Would delete 2 conversations idle for 30 days, with 36 turns.",
    ]
    assert len(tf.history("idle")) == 34

    with psycopg.connect(database_url) as writer:
        tf.append("waking", {"role": "user", "content": "I am back."}, connection=writer)
        assert cli("prune", "--idle-days", 30, "--json")["turns"] == 34
    assert [len(tf.history(id)) for id in ("idle", "recent", "waking")] == [0, 2, 3]
    assert cli("verify") == "Checked 2 conversations, 5 turns and 0 summaries: no faults.\n"

    for refused in (["--idle-days", 0], ["--keep", 0]):
        cli("prune", *refused, code=2)
