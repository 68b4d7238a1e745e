import json

import pytest
import redis

from tests.support import eventually
from tests.support.model import Reply
from turnfold.storage.broker import Broker

SLOTS = 2


def calls_before(word, model):
    return next(request.number for request in model.requests if word in request.text) - 1


@pytest.fixture
def queue_length(redis_url):
    with redis.Redis.from_url(redis_url) as connection:
        yield lambda: connection.llen("turnfold")


@pytest.mark.parametrize("through", ["client", "sql"])
@pytest.mark.parametrize(("conversations", "turns"), [(150, 22), (7, 400)], ids=["wide", "deep"])
def test_a_live_conversation_does_not_wait_for_a_backlog(
    conversations, turns, through, tf, backlog, chat, model, start_worker, sql, queue_length
):
    backlog("old", conversations, turns)
    gate = model.hold_all(Reply(delay=0.05))
    start_worker(TURNFOLD_CONCURRENCY=SLOTS, TURNFOLD_MODEL_WINDOW=1024)
    gate.wait(SLOTS)
    eventually(lambda: queue_length() >= 2 * SLOTS)
    if through == "client":
        tf.append("live", chat("today"))
    else:
        sql("SELECT turnfold.append('live', %s::json)", (json.dumps(chat("today")),))
    gate.release()
    eventually(lambda: any("today" in request.text for request in model.requests))
    # The backlog is 150 calls or more.
    assert calls_before("today", model) < 75


def test_messages_that_piled_up_without_a_worker_do_not_stand_before_a_live_one(
    tf, chat, count, model, start_worker, queue_length
):
    for number in range(60):
        tf.append(f"old-{number}", chat("yesterday"))
    eventually(lambda: queue_length() == 60)
    gate = model.hold_all()
    start_worker(TURNFOLD_CONCURRENCY=SLOTS)
    gate.wait(SLOTS)
    eventually(lambda: queue_length() <= 3 * SLOTS)
    tf.append("live", chat("today"))
    gate.release()
    eventually(lambda: count("summary IS NOT NULL") == 61)
    assert calls_before("today", model) < 30
    assert len(model.requests) == 61


def test_clients_that_keep_the_queue_full_do_not_shut_the_sweep_out(tf, backlog, chat, model, start_worker):
    broker = Broker(tf.settings)

    def one_more_arrives(request):
        tf.append(f"busy-{request.number + 10}", chat("tea"))

    for number in range(10):
        tf.append(f"busy-{number}", chat("tea"))
    eventually(lambda: broker.length() == 10)
    backlog("unannounced", 1)
    model.script = one_more_arrives
    worker = start_worker(TURNFOLD_CONCURRENCY=SLOTS)
    eventually(lambda: any("unannounced" in request.text for request in model.requests))
    worker.kill()
    broker.close()


@pytest.mark.parametrize("conversations", [SLOTS + 1, 50])
def test_the_sweep_does_not_flood_the_queue_while_workers_are_slow(
    conversations, backlog, count, model, start_worker, redis_url, queue_length
):
    gate = model.hold_all()
    start_worker(TURNFOLD_CONCURRENCY=SLOTS, TURNFOLD_SWEEP_SECONDS=0.01)
    backlog("chat", conversations)
    gate.wait(SLOTS)
    with redis.Redis.from_url(redis_url) as connection:

        def sweeps():
            return connection.info("commandstats")["cmdstat_llen"]["calls"]

        enough = sweeps() + 30
        eventually(lambda: sweeps() > enough)
    assert 1 <= queue_length() <= min(conversations, 3 * SLOTS)
    gate.release()
    eventually(lambda: count("summary IS NOT NULL") == conversations)
    assert len(model.requests) == conversations
