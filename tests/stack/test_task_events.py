from turnfold.worker import app


def test_an_event_added_while_others_are_being_sent_is_not_lost(monkeypatch, redis_url):
    monkeypatch.setenv("TURNFOLD_REDIS_URL", redis_url)
    sent = []

    def publish(events, *_):
        sent.extend(event["type"] for event in events)
        if len(sent) == 1:
            dispatcher.send("task-started")  # as a pool thread does

    with app.connection_for_write(redis_url) as connection:
        dispatcher = app.events.Dispatcher(connection, buffer_group=["task"])
        dispatcher._publish = publish
        dispatcher.send("task-received")
        dispatcher.flush()
        dispatcher.flush()
    assert sent == ["task-received", "task-started"]
