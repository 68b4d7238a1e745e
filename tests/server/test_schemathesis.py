"""For a longer run, with every phase, set TURNFOLD_TEST_EXAMPLES=200 and any TURNFOLD_TEST_SEED."""

import os
import subprocess
import sys
from pathlib import Path

from tests.integrations.scripting import chat

EXAMPLES = os.environ.get("TURNFOLD_TEST_EXAMPLES")
CONFIG = """
[parameters]
# It would learn its tenant's name, and erase its own key.
"path.tenant" = "other"

[checks]
# What a message or a policy may hold is more than the document can say.
positive_data_acceptance.enabled = false
# Reading a conversation that does not exist gives an empty one.
use_after_free.enabled = false
"""


def test_the_server_keeps_to_its_document(serve, tf, model):
    server = serve(failed_keys_per_minute=10**6, upstream_url=model.url)
    tf.tenant("acme").append("0", chat(4), user="0")  # the name that is generated most often
    Path("schemathesis.toml").write_text(CONFIG)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--no-color"]
    command += ["--header", f"Authorization: Bearer {server.key('acme', operator=True)}"]
    command += ["--seed", os.environ.get("TURNFOLD_TEST_SEED", "1"), "--generation-database", "none"]
    command += ["--max-examples", EXAMPLES or "3", "--suppress-health-check", "all"]
    command += ["--phases", "examples,coverage,fuzzing,stateful" if EXAMPLES else "examples,fuzzing"]
    command += ["--exclude-path-regex", "^/v1/(chat|models)"]  # their answers are the upstream's
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout[-30_000:], done.stderr)
    assert done.returncode == 0
    assert "401 Unauthorized" not in done.stdout
