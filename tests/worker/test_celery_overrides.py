"""Each override is held against Celery's own behaviour, so a release that changes that fails here."""

import inspect
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.events.dispatcher import EventDispatcher
from celery.worker.consumer import Consumer
from kombu import Connection, Queue
from kombu.common import QoS

from turnfold.stack import free_port
from turnfold.worker import app
from turnfold.worker.celery_overrides import SteadyConsumer, isolated_app


@pytest.mark.parametrize(
    ("dispatcher_cls", "expected"),
    [(app.events.dispatcher_cls, ["task-received", "task-started"]), (EventDispatcher, ["task-received"])],
    ids=["ours keeps it", "celerys loses it"],
)
def test_an_event_added_while_others_are_being_sent(redis_url, dispatcher_cls, expected):
    # Not the real app, which would keep this test's Redis in its configuration.
    twin = Celery(broker=redis_url, set_as_current=False)
    twin.events.dispatcher_cls = dispatcher_cls
    sent = []

    def publish(events, *_):
        sent.extend(event["type"] for event in events)
        if len(sent) == 1:
            dispatcher.send("task-started")  # as a fold's thread does

    with twin.connection_for_write() as connection:
        dispatcher = twin.events.Dispatcher(connection, buffer_group=["task"])
        dispatcher._publish = publish
        dispatcher.send("task-received")
        dispatcher.flush()
        dispatcher.flush()
    assert sent == expected


def test_celery_still_calls_the_methods_that_the_consumer_overrides():
    assert "self.ensure_connected(" in inspect.getsource(Consumer.connection_for_read)
    for hook in ("before", "after"):
        assert f"self.on_connection_error_{hook}_connected(" in inspect.getsource(Consumer.start)
    assert "obj.on_ready()" in inspect.getsource(inspect.getmodule(Consumer).loops.asynloop)


def test_celery_still_lets_the_environment_override_an_apps_broker(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://host")
    apps = isolated_app("ours"), Celery(set_as_current=False)
    for each in apps:
        each.conf.broker_url = "memory://own"
    assert [each.conf.broker_write_url for each in apps] == ["memory://own", "memory://host"]


def test_celerys_waits_for_redis_still_grow_far_past_ours(monkeypatch):
    class Enough(Exception):
        pass

    def longest_wait(consumer_cls):
        waits = []

        def retry_over_time(connect, errors, args, kwargs, failed, tries, start, step, longest, *_, **__):
            waits.append(longest)
            raise Enough

        monkeypatch.setattr("kombu.connection.retry_over_time", retry_over_time)
        consumer = object.__new__(consumer_cls)
        consumer.app, consumer.first_connection_attempt = Celery(set_as_current=False), False
        with pytest.raises(Enough):
            consumer.ensure_connected(Connection(f"redis://127.0.0.1:{free_port()}"))
        return waits[0]

    assert (longest_wait(SteadyConsumer), longest_wait(Consumer)) == (2, 30)


def test_a_ready_consumer_holds_spare_messages_and_restores_none(redis_url):
    with Connection(redis_url) as connection:
        consumer = object.__new__(SteadyConsumer)
        consumer.task_consumer = connection.Consumer([Queue("turnfold")])
        consumer.qos = QoS(consumer.task_consumer.qos, 16)
        consumer.controller, consumer.init_callback = SimpleNamespace(concurrency=16), None
        assert consumer.task_consumer.channel.do_restore is True
        consumer.on_ready()
        assert (consumer.task_consumer.channel.do_restore, consumer.qos.value) == (False, 18)
