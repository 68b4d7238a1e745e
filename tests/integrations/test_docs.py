"""The code in docs/integrations.md and docs/sql.md, run as it is printed."""

import pytest

from tests.integrations.scripting import assistant, calling, doc_blocks, responding, tool_call, user
from tests.support.model import Reply


@pytest.fixture
def settings(database_url, redis_url, chat_model, monkeypatch):
    env = {"TURNFOLD_DATABASE_URL": database_url, "TURNFOLD_REDIS_URL": redis_url}
    for name, value in {**env, **chat_model.env, "OPENAI_API_BASE": chat_model.url}.items():
        monkeypatch.setenv(name, value)


def test_the_frameworks_page(settings, chat_model, tf):
    def script(request):
        if request.path.endswith("/responses"):
            return responding(request.number)
        if request.messages[-1] == user("Which locker was it?"):
            return calling(tool_call("a", "search_conversation", query="locker"))
        return Reply(text="Fine.")

    chat_model.script = script
    tf.append("chat-3", [user("I took locker 9914."), assistant("Noted.")])
    for code in doc_blocks("integrations.md", "python"):
        exec(code, {})
    assert [len(tf.history(f"chat-{number}")) for number in (1, 2, 3, 4)] == [6, 4, 6, 2]
    assert "I took locker 9914." in tf.history("chat-3")[4].message["content"]
    assert tf.history("chat-4")[-1].message == assistant("A heron.")


def test_the_sql_page_under_the_role_that_it_describes(db):
    calls, as_a_tenant, limit = doc_blocks("sql.md", "sql")
    (role,) = (block for block in doc_blocks("deployment.md", "sql") if "chat_service" in block)
    db.execute("BEGIN")  # a role belongs to the whole server, so it must not outlast the test
    for statements in (role, "SET ROLE chat_service", limit, calls, as_a_tenant):
        db.execute(statements)
    assert db.context("chat-42")["messages"] == [user("My name is Ada."), assistant("Hello, Ada.")]
    assert len(db.context("chat-42", tenant="acme")["messages"]) == 1
    db.execute("ROLLBACK")
