from celery import Celery

from turnfold.worker import app


def test_an_event_added_while_others_are_being_sent_is_not_lost(redis_url):
    # Not the real app, which would keep this test's Redis in its configuration.
    twin = Celery(broker=redis_url, set_as_current=False)
    twin.events.dispatcher_cls = app.events.dispatcher_cls
    sent = []

    def publish(events, *_):
        sent.extend(event["type"] for event in events)
        if len(sent) == 1:
            dispatcher.send("task-started")  # as a pool thread does

    with twin.connection_for_write() as connection:
        dispatcher = twin.events.Dispatcher(connection, buffer_group=["task"])
        dispatcher._publish = publish
        dispatcher.send("task-received")
        dispatcher.flush()
        dispatcher.flush()
    assert sent == ["task-received", "task-started"]
