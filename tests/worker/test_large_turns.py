from tests.support.chats import user
from turnfold import Policy
from turnfold.storage import lanes
from turnfold.storage.backlog import read_backlog
from turnfold.storage.database import Database


def test_a_turn_of_countless_combining_marks_is_folded_and_indexed(tf, chat, start_worker):
    start_worker(TURNFOLD_MODEL="local")
    tf.append("marks", [user("Walrus e" + "\u0301\u0316" * 125_000), *chat("tea")])
    tf.wait("marks", timeout=30)
    assert tf.context("marks").summarized_through > 0
    assert [turn.seq for turn in tf.search("marks", "walrus")] == [1]


def test_a_fold_reads_a_backlog_of_images_in_parts_whatever_the_window(tf):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2**20}}
    tf.append("c", [user([image])] * 40)
    database = Database(tf.settings)
    lease = database.run(lanes.claim_next("c", "", {}, "worker", 30))
    backlog = database.run(read_backlog(lease, Policy(), 1_000_000))
    database.close()
    assert 10 < len(backlog.turns) < 20
