import runpy
import time

import psycopg
import pytest

from tests.support import eventually
from tests.support.model import Gate, Reply
from turnfold import Policy
from turnfold.errors import WaitTimeout
from turnfold.policy import registry

PLUGIN = "tests.support.unruly_steps"
IMPATIENT = {"TURNFOLD_PLUGINS": PLUGIN, "TURNFOLD_STALL_SECONDS": 1, "TURNFOLD_LEASE_SECONDS": 60}


@pytest.fixture
def use_step(tf, monkeypatch):
    monkeypatch.setattr(registry, "STEPS", dict(registry.STEPS))
    runpy.run_module(PLUGIN)
    return lambda step: tf.set_policy(Policy("unruly", steps=[step]))


@pytest.mark.parametrize("step", ["holds_the_interpreter", "spins"])
def test_a_stalled_worker_ends_itself_and_only_the_cause_is_parked_after_the_second_time(
    step, use_step, tf, chat, model, start_worker, sql
):
    use_step(step)
    ids = {"cause": "nettles", "bystander-1": "tea", "bystander-2": "tea"}
    for id, word in ids.items():
        tf.append(id, chat(word), policy="unruly")

    for _ in range(2):
        gates = {"nettles": Gate(), "tea": Gate()}
        model.script = lambda request, gates=gates: Reply(
            text="They spoke of plants.", gate=gates["nettles" if "nettles" in request.text else "tea"]
        )
        worker = start_worker(**IMPATIENT)
        gates["tea"].wait(2)
        gates["nettles"].wait()
        gates["nettles"].release()
        assert worker.wait(60) == 1
        assert "unruly_steps.py" in worker.log and "nettles" not in worker.log
        gates["tea"].release()
        sql("UPDATE turnfold.conversations SET lease_until = now(), sweep_at = now() WHERE lease IS NOT NULL")

    worker = start_worker(**IMPATIENT)
    [parked] = eventually(lambda: worker.events("stalling_parked"))
    assert parked["conversation"] == "cause"
    with pytest.raises(WaitTimeout, match=r"parked.*stalled a worker twice"):
        tf.wait("cause")
    tf.wait("bystander-1")
    tf.wait("bystander-2")

    tf.redact("cause", 1)
    tf.compact("cause")
    tf.wait("cause")
    assert tf.context("cause").summarized_through == 12


def test_a_worker_that_is_briefly_frozen_or_waits_for_the_model_or_postgres_goes_on(
    own_postgres, tf, chat, model, start_worker
):
    gate = model.hold()
    worker = start_worker(TURNFOLD_STALL_SECONDS=1, TURNFOLD_LEASE_SECONDS=60)
    tf.append("chat", chat("tea"))
    gate.wait()
    # The sleeps are the faults themselves.
    worker.freeze()
    time.sleep(0.2)
    worker.thaw()
    time.sleep(1.1)
    own_postgres.freeze()
    gate.release()
    time.sleep(1.3)
    own_postgres.thaw()
    tf.wait("chat")
    assert worker.running and len(model.requests) == 1


def test_a_conversation_whose_workers_are_killed_while_it_waits_for_the_model_is_not_blamed(
    tf, chat, model, start_worker, sql
):
    gate = model.hold_all()
    tf.append("chat", chat("tea"))
    for calls in (1, 2):
        worker = start_worker(TURNFOLD_LEASE_SECONDS=60)
        gate.wait(calls)
        worker.kill()
        sql("UPDATE turnfold.conversations SET lease_until = now(), sweep_at = now()")
    gate.release()
    start_worker()
    tf.wait("chat")
    assert sql("SELECT stalls FROM turnfold.conversations") == [(None,)]


@pytest.mark.parametrize("status", [200, 400])
def test_a_fold_after_a_lapse_holds_up_no_other_while_it_waits_for_its_row(
    status, tf, chat, model, start_worker, sql, database_url
):
    gate = Gate()
    model.queue(Reply(status=status, gate=gate))
    tf.append("held", chat("tea"))
    sql("UPDATE turnfold.conversations SET lease = gen_random_uuid(), lease_until = now()")
    start_worker(TURNFOLD_LEASE_SECONDS=60)
    gate.wait()
    with psycopg.connect(database_url) as transaction:
        transaction.execute("SELECT FROM turnfold.conversations FOR UPDATE")
        gate.release()
        eventually(lambda: sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        tf.append("other", chat("tea"))
        tf.wait("other", timeout=8)
    tf.wait("held")


def test_a_conversation_that_stalled_once_and_folds_well_again_no_longer_computes_alone(
    tf, chat, start_worker, sql
):
    tf.append("chat", chat("tea"))
    sql("UPDATE turnfold.conversations SET stalls = 1")
    start_worker(TURNFOLD_MODEL="local")
    tf.wait("chat")
    assert sql("SELECT stalls, alone FROM turnfold.conversations") == [(1, None)]


def test_a_bug_is_logged_with_its_frames_and_without_its_values(use_step, tf, chat, model, start_worker):
    use_step("raises")
    model.script = lambda request: Reply(text="They spoke of plants.")
    worker = start_worker(TURNFOLD_PLUGINS=PLUGIN)
    tf.append("chat", chat("nettles"), policy="unruly")
    [bug, *_] = eventually(lambda: worker.events("unexpected_error"))
    words = [frame.split()[-1] for frame in bug["frames"]]
    assert words[:2] == ["_raise_with_text", "KeyError"]
    assert words[-3:] == ["step", "_raise_with_text", "ValueError"]
    assert bug["conversation"] == "chat" and "nettles" not in worker.log
