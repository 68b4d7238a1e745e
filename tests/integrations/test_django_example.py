import os
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.support import ROOT, eventually
from turnfold.stack import free_port

ANN, BOB = ({"X-Company": "acme", "X-User": name} for name in ("ann", "bob"))
OTHER_ANN = {"X-Company": "globex", "X-User": "ann"}


@pytest.fixture
def site(database_url, redis_url, chat_model):
    """An HTTP client of the example, which runs as the docs say."""
    env = {**chat_model.env, "TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, ROOT / "examples/django_chat.py", "runserver", address, "--noreload"]
    with (
        subprocess.Popen(command, env=os.environ | env) as server,
        httpx.Client(base_url=f"http://{address}", headers=ANN, timeout=60) as client,
    ):

        def is_up():
            assert server.poll() is None
            with suppress(httpx.TransportError):
                return client.get("/chats")

        try:
            eventually(is_up, timeout=90)
            yield client
        finally:
            server.kill()


def test_users_of_two_companies_chat_edit_and_see_only_their_own(site, chat_model, sql, tf):
    def post(path, text, **headers):
        return site.post(f"/chats/{path}", json={"text": text}, headers=headers)

    def sidebar(headers=ANN):
        return [each["chat"] for each in site.get("/chats", headers=headers).json()["chats"]]

    def texts(chat):
        return [each["content"] for each in site.get(f"/chats/{chat}").json()["messages"]]

    chat = post("new", "My locker number is 9914.").json()["chat"]
    assert site.get("/chats").json()["chats"] == [{"chat": chat, "title": "My locker number is 9914."}]
    key = {"Idempotency-Key": "k"}
    assert [post(f"{chat}/ask", "Name a bird.", **key).json()["reply"] for _ in "12"] == ["Reply 2."] * 2
    assert post(f"{chat}/ask", "Name a tree.", **key).status_code == 409

    branch = post(f"{chat}/edit/3", "Name a fish.").json()["chat"]
    assert texts(chat) == ["My locker number is 9914.", "Reply 1.", "Name a bird.", "Reply 2."]
    assert texts(branch) == [*texts(chat)[:2], "Name a fish.", "Reply 3."]
    assert post(f"{chat}/edit/3", " ").status_code == 400, "this fails after the fork, which is rolled back"
    assert post(f"{chat}/edit/2", "Not a question.").status_code == 422
    assert sidebar() == [branch, chat]
    assert site.get("/chats", params={"before": "nonsense"}).status_code == 422

    for stranger in (BOB, OTHER_ANN):
        assert sidebar(stranger) == []
        assert site.get(f"/chats/{chat}", headers=stranger).status_code == 404
        assert post(f"{chat}/edit/1", "Mine now.", **stranger).status_code == 404
        post("new", "Which locker number is mine?", **stranger)
        assert "9914" not in str(chat_model.requests[-1].messages)
    assert sql("SELECT company, count(*) FROM chat_charge GROUP BY 1 ORDER BY 1") == [
        ("acme", 4),
        ("globex", 1),
    ]
    post("new", "Which locker number is mine?")
    assert "9914" in str(chat_model.requests[-1].messages)

    for text in ("Unanswered.", "A later question."):
        tf.tenant("acme").append(chat, {"role": "user", "content": text}, key=text)
    assert post(f"{chat}/ask", "Unanswered.", **{"Idempotency-Key": "Unanswered."}).status_code == 409
