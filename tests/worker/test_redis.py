import time

from tests.support import eventually


def test_a_worker_keeps_all_its_slots_through_restarts_flushes_and_a_freeze(
    tf, chat, model, own_redis, start_worker
):
    worker = start_worker(TURNFOLD_CONCURRENCY=2, TURNFOLD_LEASE_SECONDS=60, TURNFOLD_CONNECT_SECONDS=1)

    def crash():
        own_redis.kill()
        own_redis.start()

    def freeze():
        own_redis.freeze()
        gate.release()
        time.sleep(2.5)  # the fault itself: the folds end, and the worker's sockets time out
        own_redis.thaw()

    faults = [crash, own_redis.restart, own_redis.flush, crash, own_redis.flush, freeze, lambda: None]
    for number, fault in enumerate(faults):
        # Both slots are busy, with messages that are not yet acknowledged.
        gate = model.hold_all()
        ids = [f"chat-{number}-{slot}" for slot in range(3)]
        for id in ids:
            tf.append(id, chat("tea"))
        gate.wait(2)
        fault()
        gate.release()
        for id in ids:
            tf.wait(id)
    assert worker.running
    assert "EMERGENCY" not in worker.log
    assert "DeprecationWarning" not in worker.log
    assert len(model.requests) == 3 * len(faults)


def test_clients_do_not_wait_for_a_frozen_redis_and_its_messages_are_made_up_for(
    tf, chat, own_redis, start_worker
):
    own_redis.freeze()
    for number in range(5):
        assert tf.append(f"chat-{number}", chat("tea")) == 22
        assert len(tf.context(f"chat-{number}").messages) == 22
    own_redis.kill()
    tf.close()

    worker = start_worker(wait=False)
    [event] = eventually(lambda: worker.events("redis_unavailable"))
    assert "TURNFOLD_REDIS_URL" in event["error"]
    own_redis.start()
    for number in range(5):
        tf.wait(f"chat-{number}")
    assert own_redis.password not in worker.log
