import itertools

import pytest

from tests.support import eventually
from tests.support.model import Reply
from turnfold.errors import WaitTimeout

QUICK = {"TURNFOLD_MAX_ATTEMPTS": 3, "TURNFOLD_RETRY_SECONDS": 0.03, "TURNFOLD_SWEEP_SECONDS": 0.03}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply.error(400), "HTTP 400"),
        (Reply.error(500), "HTTP 500"),
        (Reply.error(403, "Blocked by a firewall rule."), "HTTP 403"),
        (Reply(text=""), "empty reply"),
    ],
    ids=["400", "500", "403", "bad reply"],
)
def test_a_failing_conversation_is_parked_holds_up_no_other_and_can_be_retried(
    reply, cause, tf, chat, count, model, start_worker
):
    model.script = lambda request: reply if "nettles" in request.text else None
    start_worker(**QUICK, TURNFOLD_CONCURRENCY=1)
    tf.append("failing", chat("nettles"))
    others = (f"other-{number}" for number in itertools.count())

    def parked_while_another_folds():
        tf.append(other := next(others), chat("tea"))
        tf.wait(other)
        return count("parked")

    eventually(parked_while_another_folds)
    with pytest.raises(WaitTimeout, match=f"parked.*{cause}"):
        tf.wait("failing")
    calls = sum("nettles" in request.text for request in model.requests)
    tf.append("failing", chat("nettles"))
    assert parked_while_another_folds() == 1
    assert sum("nettles" in request.text for request in model.requests) == calls
    assert len(tf.context("failing").messages) == 44

    model.script = None
    tf.compact("failing")
    tf.wait("failing")
    assert tf.context("failing").summarized_through == 34


def test_failing_conversations_cannot_keep_the_pool_paused(tf, backlog, chat, count, model, start_worker):
    model.script = lambda request: Reply.error(500) if "nettles" in request.text else None
    worker = start_worker(TURNFOLD_RETRY_SECONDS=0.03, TURNFOLD_SWEEP_SECONDS=0.03)
    backlog("nettles", 4)
    eventually(lambda: worker.events("provider_failing") and count("attempts > 0") == 4)
    tf.append("healthy", chat("tea"))
    tf.wait("healthy")
    eventually(lambda: worker.events("provider_recovered"))


def test_a_parked_conversation_is_tried_again_after_a_while(tf, chat, count, model, start_worker):
    model.queue(*[Reply.error(400)] * 3)
    worker = start_worker(**QUICK, TURNFOLD_PARKED_SECONDS=0.3)
    tf.append("chat", chat("tea"))
    eventually(lambda: count("summary IS NOT NULL AND NOT parked"))
    assert [event["outcome"] for event in worker.events("fold")][:3] == ["failed", "failed", "parked"]


def test_a_summary_that_postgres_keeps_refusing_backs_off_shows_and_parks(
    tf, chat, count, model, start_worker, sql
):
    sql("ALTER TABLE turnfold.summaries ADD CONSTRAINT broken CHECK (conversation_id <> 'failing')")
    start_worker(**QUICK)
    tf.append("failing", chat("nettles"))
    eventually(lambda: count("parked AND error_kind = 'storage' AND calls = 3"))
    with pytest.raises(WaitTimeout, match=r"parked.*broken") as caught:
        tf.wait("failing")
    assert "settled point" not in str(caught.value)
    assert len(model.requests) == 3
    sql("ALTER TABLE turnfold.summaries DROP CONSTRAINT broken")
    tf.compact("failing")
    tf.wait("failing")


def test_a_conversation_that_kills_its_workers_is_parked(tf, chat, count, model, start_worker, sql):
    gate = model.hold_all()
    tf.append("chat", chat("tea"))
    for calls in (1, 2):
        worker = start_worker(TURNFOLD_MAX_ATTEMPTS=2, TURNFOLD_LEASE_SECONDS=60)
        gate.wait(calls)
        worker.kill()
        sql("UPDATE turnfold.conversations SET lease_until = now(), sweep_at = now()")
    start_worker(TURNFOLD_MAX_ATTEMPTS=2)
    eventually(lambda: count("parked AND error ~ 'lease lapsed'"))
    assert gate.count == 2
