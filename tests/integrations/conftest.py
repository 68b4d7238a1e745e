import json

import psycopg
import pytest

from tests.integrations.scripting import agent_script
from tests.support.model import ScriptedModel


@pytest.fixture
def chat_model():
    """The agent's model. `model` is the worker's."""
    with ScriptedModel() as server:
        server.script = agent_script
        yield server


class SqlClient:
    """A service that has only a Postgres driver."""

    def __init__(self, connection):
        self.execute = connection.execute

    def append(self, id, messages, **options):
        text = messages if isinstance(messages, str | None) else json.dumps(messages)
        named = "".join(f", {name} => %s" for name in options)
        return self.execute(
            f"SELECT turnfold.append(%s, %s{named})", (id, text, *options.values())
        ).fetchone()[0]

    def context(self, id):
        return self.execute("SELECT turnfold.context(%s)", (id,)).fetchone()[0]


@pytest.fixture
def db(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield SqlClient(connection)
