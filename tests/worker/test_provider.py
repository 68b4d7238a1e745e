"""What the whole pool suffers from: outages, rate limits, a wrong setup, and the quota."""

from itertools import pairwise

import pytest

from tests.support import eventually, provider_errors
from tests.support.model import Reply


def events(workers, name):
    return [event for worker in workers for event in worker.events(name)]


def test_retries_back_off_and_the_error_shows_meanwhile(tf, chat, model, start_worker, sql):
    model.queue(*[Reply.error(500)] * 4)
    gate = model.hold()
    start_worker(TURNFOLD_RETRY_SECONDS=0.05, TURNFOLD_SWEEP_SECONDS=0.02)
    tf.append("chat", chat("tea"))
    gate.wait()
    gaps = [later.at - earlier.at for earlier, later in pairwise(model.requests)]
    assert all(gap >= 0.025 * 2**failures for failures, gap in enumerate(gaps))
    assert "HTTP 500" in sql("SELECT error FROM turnfold.conversations")[0][0]
    assert tf.context("chat").summary is None
    gate.release()
    tf.wait("chat")
    assert sql("SELECT error, attempts FROM turnfold.conversations") == [(None, 0)]


def test_retry_after_holds_back_every_conversation(tf, chat, model, start_worker):
    model.queue(Reply.error(429, headers={"Retry-After": 1}))
    worker = start_worker()
    tf.append("first", chat("tea"))
    eventually(lambda: worker.events("provider_failing"))
    tf.append("second", chat("rice"))
    tf.wait("first")
    tf.wait("second")
    refused, *later = model.requests
    assert len(later) == 2
    assert all(request.at - refused.at >= 1 for request in later)


def test_a_conversation_that_always_gets_429_backs_off_alone(tf, chat, count, model, start_worker, sql):
    model.script = lambda request: Reply.error(429) if "nettles" in request.text else None
    worker = start_worker(TURNFOLD_RETRY_SECONDS=0.02, TURNFOLD_SWEEP_SECONDS=0.02, TURNFOLD_MAX_ATTEMPTS=2)
    tf.append("limited", chat("nettles"))
    eventually(lambda: count("attempts >= 3"))
    assert sql("SELECT pauses FROM turnfold.pool") == [(1,)]
    paused_until = sql("SELECT paused_until FROM turnfold.pool")
    tf.append("other", chat("tea"))
    tf.wait("other")
    [(attempts,)] = sql("SELECT max(attempts) FROM turnfold.conversations")
    eventually(lambda: count(f"attempts >= {attempts + 2} AND NOT parked"))
    assert sql("SELECT paused_until FROM turnfold.pool WHERE pauses = 0") == paused_until
    assert len(worker.events("provider_failing")) == 1


def test_the_pool_backs_off_as_a_whole_parks_nothing_and_recovers_alone(
    backlog, count, model, start_worker, sql
):
    model.script = Reply.error(503)
    quick = {"TURNFOLD_MAX_ATTEMPTS": 2, "TURNFOLD_RETRY_SECONDS": 0.05, "TURNFOLD_SWEEP_SECONDS": 0.05}
    workers = [start_worker(**quick) for _ in range(2)]
    backlog("chat", 60)
    eventually(lambda: sql("SELECT pauses >= 5 FROM turnfold.pool") == [(True,)])
    # Eight slots, two failures before the pause and a probe after each. Alone, each would have tried.
    assert len(model.requests) < 30
    model.script = None
    eventually(lambda: count("due_at IS NOT NULL") == 0)
    assert count("summary IS NOT NULL") == 60
    assert not [event for event in events(workers, "fold") if event["outcome"] == "parked"]
    assert len(events(workers, "provider_failing")) == len(events(workers, "provider_recovered")) == 1


def test_a_reply_from_before_an_outage_gets_nothing_parked(tf, chat, count, model, start_worker):
    gate = model.hold()
    model.script = Reply.error(503)
    start_worker(TURNFOLD_MAX_ATTEMPTS=2, TURNFOLD_RETRY_SECONDS=0.02, TURNFOLD_SWEEP_SECONDS=0.02)
    tf.append("early", chat("tea"))
    gate.wait()
    tf.append("late", chat("rice"))
    eventually(lambda: count("attempts > 0"))
    gate.release()
    tf.wait("early")
    calls = len(model.requests)
    eventually(lambda: len(model.requests) >= calls + 4 or count("parked"))
    assert count("parked") == 0
    model.script = None
    tf.wait("late")


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Reply.error(404, "No such model.", code="model_not_found"), "TURNFOLD_MODEL"),
        (Reply.error(429, "You exceeded your current quota.", code="insufficient_quota"), "billing"),
        (provider_errors.SETUP["Gemini, expired key"], "OPENAI_API_KEY"),
        (provider_errors.SETUP["Anthropic, spend cap"], "billing"),
    ],
    ids=["unknown model", "empty account", "400 for a key", "400 for a spend cap"],
)
def test_a_setup_error_shows_once_and_work_resumes_when_it_is_fixed(
    reply, advice, backlog, count, model, start_worker, sql
):
    model.script = reply
    quick = {"TURNFOLD_MAX_ATTEMPTS": 2, "TURNFOLD_RETRY_SECONDS": 0.03, "TURNFOLD_SWEEP_SECONDS": 0.03}
    worker = start_worker(**quick, TURNFOLD_CONCURRENCY=1)
    backlog("chat", 6)
    eventually(lambda: sql("SELECT pauses >= 4 FROM turnfold.pool") == [(True,)])
    assert advice in sql("SELECT error FROM turnfold.pool")[0][0]
    model.script = None
    eventually(lambda: count("summary IS NOT NULL") == 6)
    assert [advice in event["error"] for event in worker.events("provider_failing")] == [True]
    assert worker.log.count(advice) == 1


def test_a_worker_with_the_right_key_resumes_without_waiting_out_the_pause(
    tf, chat, count, model, start_worker
):
    refusal = Reply.error(401, "Incorrect API key provided: sk-wrong.", code="invalid_api_key")
    model.script = lambda request: refusal if "sk-wrong" in request.headers["authorization"] else None
    wrong = start_worker(OPENAI_API_KEY="sk-wrong", TURNFOLD_RETRY_SECONDS=600)
    tf.append("chat", chat("tea"))
    eventually(lambda: count("attempts > 0"))
    with pytest.raises(TimeoutError, match="OPENAI_API_KEY"):
        tf.wait("chat", timeout=0)
    wrong.kill()
    assert wrong.log.count("OPENAI_API_KEY") == 1
    assert "sk-wrong" not in wrong.log
    start_worker()
    tf.wait("chat")
    assert tf.context("chat").summary


def test_a_dripping_reply_is_given_up_at_the_deadline(tf, chat, model, start_worker):
    model.queue(Reply(summary="This would take minutes to arrive.", drip=0.2))
    worker = start_worker(TURNFOLD_CALL_SECONDS=1)
    tf.append("chat", chat("tea"))
    tf.wait("chat", timeout=30)
    assert "the deadline is 1 s" in worker.events("fold")[0]["detail"]
    assert "minutes" not in tf.context("chat").summary


def test_the_quota_holds_across_workers_and_no_stand_in_is_stored(backlog, count, model, start_worker, sql):
    for _ in range(2):
        start_worker(TURNFOLD_CALLS_PER_MINUTE=5, TURNFOLD_SWEEP_SECONDS=0.05)
    backlog("chat", 14)
    for minute in (1, 2):
        eventually(lambda calls=5 * minute: count("summary IS NOT NULL") >= calls)
        sql("UPDATE turnfold.conversations SET error_kind = NULL")
        eventually(lambda: count("summary IS NULL AND error_kind IS NULL") == 0)  # each was refused anew
        assert len(model.requests) == count("summary IS NOT NULL") == 5 * minute
        assert count("error_kind = 'quota'") == 14 - 5 * minute
        sql("UPDATE turnfold.recent_calls SET second = second - 1000")
    eventually(lambda: count("due_at IS NOT NULL") == 0)
    assert sql("SELECT step, count(*) FROM turnfold.summaries GROUP BY 1") == [("summarize", 14)]
