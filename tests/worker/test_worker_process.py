import signal

import pytest

from turnfold.cli.demo_sample import sample_messages
from turnfold.stack import StackError


def test_a_forked_worker_folds_with_its_own_settings_and_reports_how_it_ended(tf, model, start_worker):
    worker = start_worker(TURNFOLD_CONCURRENCY=3)
    assert worker.events("worker_ready")[0]["concurrency"] == 3
    tf.append("chat", sample_messages()[:21])
    tf.wait("chat")
    assert "settled point 1" in tf.context("chat").summary
    assert len(model.requests) == 1
    assert worker.stop() == 0
    worker.start().kill()
    assert worker.returncode == -signal.SIGKILL


def test_a_worker_with_no_model_stops_with_a_clear_message(start_worker):
    with pytest.raises(StackError, match=r"code 1.*\nError: no model is configured.*TURNFOLD_MODEL=local"):
        start_worker(TURNFOLD_MODEL=None, OPENAI_API_KEY=None, OPENAI_BASE_URL=None)
