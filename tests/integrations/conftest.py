import pytest

from tests.integrations.scripting import agent_script
from tests.support.model import ScriptedModel


@pytest.fixture
def chat_model():
    """The agent's model. `model` is the worker's."""
    with ScriptedModel() as server:
        server.script = agent_script
        yield server
