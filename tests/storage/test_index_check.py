from click.testing import CliRunner

from tests.support.chats import user
from turnfold.cli.main import main
from turnfold.storage.batches import Batch
from turnfold.storage.verify import verify

C, T = "turnfold.conversations", "turnfold.turns"
BATCHES, POSTINGS = "turnfold.index_batches", "turnfold.index_postings"
ITS = "WHERE conversation_id = 'ID'"
MERGE = "SELECT turnfold.index_merge('ID')"
FOREIGN = f"UPDATE {C} SET analyzer = NULL WHERE id = 'ID'"
REWORD = f"UPDATE {T} SET message = replace(message::text, 'crate', 'box')::json {ITS}"
REDACT = (
    f"""UPDATE {T} SET message = '{{"role":"user","content":"[redacted]"}}', redacted = true """
    f"{ITS} AND seq = 3"
)
DAMAGE = [
    ([REDACT], "still holds terms of the redacted turn 3"),
    ([FOREIGN, MERGE, REDACT], "still holds terms of the redacted turn 3"),
    ([REWORD], "other terms for turn 1"),
    ([f"DELETE FROM {BATCHES} {ITS}"], "turn 1 has text, but the index lacks its terms"),
    ([FOREIGN, f"DELETE FROM {BATCHES} {ITS}"], "lacks its terms"),
    ([MERGE, f"DELETE FROM {POSTINGS} {ITS} AND length(postings) = 4"], "other terms"),
    ([MERGE, f"UPDATE {POSTINGS} SET block = 1 {ITS}"], "out of order"),
    ([MERGE, f"UPDATE {POSTINGS} SET postings = postings || postings {ITS}"], "out of order"),
    ([f"UPDATE {BATCHES} SET entries = substr(entries, 2) {ITS}"], "cut short"),
    ([f"UPDATE turnfold.index_outlines SET records = set_byte(records, 6, 0) {ITS}"], "turn 2 wrongly"),
    ([f"DELETE FROM {C} WHERE id = 'ID'", f"DELETE FROM {T} {ITS}"], "no such conversation"),
    # Another analyzer may rightly have found other terms.
    ([FOREIGN, REWORD], None),
    ([MERGE], None),
]


def test_verify_finds_each_kind_of_damage_and_a_rebuild_repairs_it(tf, start_worker, sql, database_url):
    def found(id):
        return [fault.detail for batch in verify(tf.settings, [Batch(id, id)]) for fault in batch.faults]

    start_worker()
    ids = [f"c{number}" for number in range(len(DAMAGE))]
    for id in ids:
        tf.append(id, [user(f"My order number for crate {n} is ZX-{7000 + n}.") for n in range(1, 22)])
    for id, (statements, words) in zip(ids, DAMAGE, strict=True):
        tf.wait(id)
        sql("; ".join(statements).replace("'ID'", f"'{id}'"))
        faults = found(id)
        assert words in " ".join(faults) if words else not faults, (statements, faults)

    assert CliRunner().invoke(main, ["rebuild", "--faulty", "--database-url", database_url]).exit_code == 0
    for id in ids:
        tf.wait(id)
    assert [fault for batch in verify(tf.settings, [Batch("", None)]) for fault in batch.faults] == []
    assert tf.search("c3", "ZX-7003")[0].seq == 3
