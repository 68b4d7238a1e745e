from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.support import eventually
from tests.support.model import Reply
from turnfold import InvalidMessage, Usage
from turnfold.storage.database import Database
from turnfold.worker.meter import Meter


def test_every_call_counts_for_its_tenant_and_outlives_the_conversation(tf, chat, model, start_worker, sql):
    billed = {"prompt_tokens": 100, "completion_tokens": 7}
    acme = tf.tenant("acme")
    model.queue(Reply.error(500), Reply(message={"content": None, "refusal": "No."}, usage=billed))
    model.script = Reply(usage=billed)
    worker = start_worker()
    acme.append("chat", chat("tea"))
    acme.wait("chat")

    overtaken = model.hold(Reply(usage=billed))
    tf.append("chat", chat("tea"))
    overtaken.wait()
    tf.delete("chat")
    overtaken.release()
    eventually(lambda: "discarded" in worker.log)

    unanswered = model.hold()
    tf.append("other", chat("tea"))
    unanswered.wait()
    worker.kill()
    acme.delete("chat")

    sql("UPDATE turnfold.usage SET day = '2026-03-01'")
    day = date(2026, 3, 1)
    assert acme.usage() == acme.usage(since=day) == [Usage(day, "scripted", 3, 200, 14)]
    assert tf.usage(datetime(2026, 3, 1, 23, tzinfo=UTC)) == [Usage(day, "scripted", 2, 100, 7)]
    assert acme.usage(day + timedelta(1)) == tf.tenant("globex").usage() == []
    with pytest.raises(InvalidMessage, match="since is of type str"):
        acme.usage("yesterday")


def test_tokens_that_postgres_refuses_are_written_later(tf, sql):
    with closing(Database(tf.settings)) as database:
        meter = Meter(database)
        call = meter.count_call("default", "default", "m")
        sql("ALTER TABLE turnfold.usage RENAME TO away")
        meter.count_tokens(call, 100, 7)
        sql("ALTER TABLE turnfold.away RENAME TO usage")
        assert tf.usage() == [Usage(call.day, "m", 1, 0, 0)]
        meter.flush()
        meter.flush()
    assert tf.usage() == [Usage(call.day, "m", 1, 100, 7)]
