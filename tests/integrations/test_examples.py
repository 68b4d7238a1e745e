import json
import os
import runpy
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn

from tests.integrations.scripting import assistant, chat, streamed, user
from tests.support import ROOT, eventually
from tests.support.model import Reply


@pytest.fixture
def service(database_url, redis_url, chat_model, monkeypatch):
    """An HTTP client of the FastAPI example. `.settle()` waits until it has finished every request."""
    env = {**chat_model.env, "TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    app = runpy.run_path(str(ROOT / "examples" / "fastapi_chat.py"))["app"]
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chats/c"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        with httpx.Client(base_url=url, timeout=30) as client:
            client.settle = lambda: eventually(lambda: not server.server_state.tasks)
            yield client
        server.should_exit = True
        thread.join()


def events(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line]


def stored(tf):
    return [turn.message for turn in tf.history("c")]


def test_the_service_streams_folds_recalls_and_regenerates(service, chat_model, tf, start_worker):
    start_worker()
    chat_model.script = lambda request: streamed("Reply ", f"{request.number}.")
    first = service.post("/messages", json={"text": "The heron stood by the mill."})
    assert events(first) == [{"delta": "Reply "}, {"delta": "1."}, {"done": 2}]
    for number in range(16):
        service.post("/messages", json={"text": f"Small talk {number}."})
        tf.wait("c")
    question = {"json": {"text": "Where was the heron?"}, "headers": {"Idempotency-Key": "k"}}
    service.post("/messages", **question)
    assert events(service.post("/messages", **question)) == [{"delta": "Reply 18."}, {"done": 36}]
    assert events(service.post("/regenerate"))[-1] == {"done": 36}

    summary, *_, recalled, last = chat_model.requests[-1].messages
    assert summary["content"].startswith("[Earlier conversation summary]")
    assert "The heron stood by the mill." in recalled["content"]
    assert last == user("Where was the heron?")
    assert service.get("/messages", params={"after": 35}).json() == [{"seq": 36, **assistant("Reply 19.")}]


def test_a_failed_abandoned_or_overtaken_stream_stores_nothing_and_loses_nothing(service, chat_model, tf):
    assert service.post("/regenerate").status_code == 404
    assert service.get("/messages", params={"after": -1}).status_code == 422
    tf.append("c", chat(2))
    broken = streamed("Half", finish=None)
    broken.headers.update({"content-length": len(broken.body) + 100, "connection": "close"})
    for failure in (
        Reply.error(400),
        streamed("Half", finish=None),
        streamed("Half", finish="length"),
        broken,
    ):
        chat_model.queue(failure)
        assert "error" in events(service.post("/regenerate"))[-1]
        assert stored(tf) == chat(2)

    chat_model.queue(streamed(*["word "] * 500, drip=0.0005))
    with service.stream("POST", "/regenerate") as response:
        assert "word" in next(response.iter_lines())
    service.settle()
    assert stored(tf) == chat(2)

    gate = chat_model.hold(streamed("Too late."))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(service.post, "/regenerate")
        gate.wait()
        chat_model.queue(streamed("Half", finish=None))
        assert "error" in events(service.post("/messages", json={"text": "Next."}))[-1]
        gate.release()
        assert "moved on" in events(slow.result())[-1]["error"]
    chat_model.queue(streamed("Whole."))
    service.post("/regenerate")
    assert stored(tf) == [*chat(2), user("Next."), assistant("Whole.")]


def test_the_node_example_needs_only_its_postgres_driver(database_url, chat_model, tf, request):
    folder = ROOT / "examples" / "node"
    if not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    if not (folder / "node_modules" / "pg").is_dir():
        pytest.skip("pg is not installed: run `npm install --no-package-lock` in examples/node")
    request.getfixturevalue("start_worker")()
    env = {**os.environ, **chat_model.env, "TURNFOLD_DATABASE_URL": database_url}

    def say(text):
        command = ["node", folder / "chat.js", "c", text]
        return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

    tf.append("c", chat(20))
    assert say("I'm Ada, 你好.") == "Reply 1.\n"
    tf.wait("c")
    assert say("And now?") == "Reply 2.\n"
    assert chat_model.requests[-1].messages[0]["content"].startswith("[Earlier conversation summary]")
    assert stored(tf)[20:] == [
        user("I'm Ada, 你好."),
        assistant("Reply 1."),
        user("And now?"),
        assistant("Reply 2."),
    ]
