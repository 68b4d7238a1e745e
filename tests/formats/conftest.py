"""Each provider's own code judges whether a request is valid."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.shapes import SHAPES

VERCEL = Path(__file__).parent / "vercel"


def _paired(messages, calls, results):
    """Neither SDK checks that each message of calls is followed by as many results."""
    asked = 0
    for message in messages:
        blocks = message.get("parts") or message["content"]
        assert sum(not results.isdisjoint(block) for block in blocks) == asked, "calls and results are parted"
        asked = sum(not calls.isdisjoint(block) for block in blocks)
    assert messages[0]["role"] == "user"


def _gemini(messages):
    from google.genai import types

    assert {types.Content.model_validate(message).role for message in messages} <= {"user", "model"}
    _paired(messages, {"functionCall", "function_call"}, {"functionResponse", "function_response"})


@pytest.fixture(scope="session")
def _bedrock():
    import botocore.session
    from botocore.validate import validate_parameters

    request = botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse")

    def judge(messages):
        validate_parameters({"modelId": "m", "messages": messages}, request.input_shape)
        _paired(messages, {"toolUse"}, {"toolResult"})

    return judge


@pytest.fixture(scope="session")
def _vercel():
    if not (shutil.which("node") and (VERCEL / "node_modules/ai").is_dir()):
        pytest.skip("Node.js and the Vercel AI SDK are not installed; `make test` installs the SDK")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", VERCEL / "judge.js"], **pipes) as node:

        def judge(messages, ui):
            print(json.dumps({"ui": ui, "messages": messages}), file=node.stdin, flush=True)
            complaint = json.loads(node.stdout.readline())
            assert complaint is None, complaint

        yield judge


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


@pytest.fixture
def judge(shape, request):
    if shape.name.startswith("vercel"):
        node = request.getfixturevalue("_vercel")
        return lambda messages: node(messages, shape.name == "vercel_ui")
    return _gemini if shape.name == "gemini" else request.getfixturevalue("_bedrock")
