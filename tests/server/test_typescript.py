import os
import shutil
import subprocess

import pytest

from tests.integrations.scripting import agent_script, assert_valid, chat, user
from tests.support import ROOT
from tests.support.model import ScriptedModel

EXAMPLE = ROOT / "examples" / "typescript"


def test_the_typescript_example_checks_against_the_document_and_runs(server, tf, start_worker, tmp_path):
    if not (shutil.which("npm") and (EXAMPLE / "node_modules" / "openapi-typescript").is_dir()):
        pytest.skip("run `npm install --no-package-lock` in examples/typescript")
    for name in ("chat.ts", "package.json", "tsconfig.json"):
        shutil.copy(EXAMPLE / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(EXAMPLE / "node_modules")
    start_worker()
    acme, id = tf.tenant("acme"), "orders/42 %"
    acme.append(id, chat(22))
    acme.wait(id)

    with ScriptedModel() as chat_model:
        chat_model.script = agent_script
        env = os.environ | chat_model.env | {"TURNFOLD_URL": server.url, "TURNFOLD_KEY": server.key("acme")}
        env["npm_config_update_notifier"] = "false"

        def npm(*arguments):
            command = ["npm", "run", "--silent", *arguments]
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done

        npm("types")
        npm("check")
        first, second = npm("chat", "--", id, "Look up 你好."), npm("chat", "--", id, "Thanks.")

    assert (first.stdout, second.stdout, first.stderr + second.stderr) == ("Reply 2.\n", "Reply 3.\n", "")
    stored = [turn.message for turn in acme.history(id, after=22)]
    assert stored[0] == user("Look up 你好.")
    assert [message["role"] for message in stored[1:]] == [
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]
    for request in chat_model.requests:
        assert "[Earlier conversation summary]" in request.text
        assert_valid(request.messages)
    assert "shipped" in chat_model.requests[-1].text
