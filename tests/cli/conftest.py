import json
import socket

import pytest
from click.testing import CliRunner

from turnfold.cli.main import main


@pytest.fixture
def cli(database_url):
    """cli(*arguments, code=0, **env) runs a command on the test's database, and gives what it printed."""

    def run(*arguments, code=0, input=None, **env):
        env = {"TURNFOLD_DATABASE_URL": database_url, "COLUMNS": "160", **env}
        result = CliRunner().invoke(main, list(map(str, arguments)), input, env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments and result.stdout else result.output

    return run


@pytest.fixture
def chat(tf):
    """chat(id, count) appends turns that alternate between the user, who states a fact, and the assistant."""

    def append(id, count, **options):
        first = tf.context(id).report.last_seq + 1
        turns = [
            {"role": "user", "content": f"My order number for crate {n} is ZX-{7000 + n}."}
            if n % 2
            else {"role": "assistant", "content": "Thank you, I have noted that down for you."}
            for n in range(first, first + count)
        ]
        return tf.append(id, turns, **options)

    return append


@pytest.fixture
def fold(tf, chat):
    """fold(id, times) adds that many summaries. A worker must be running."""

    def run(id, times=1):
        for _ in range(times):
            chat(id, 12 if tf.context(id).summarized_through else 22)
            tf.wait(id)

    return run


@pytest.fixture
def dead_redis_url():
    """An address at which nothing listens, and nothing else can while the test runs."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"redis://:hunter2@127.0.0.1:{held.getsockname()[1]}/0"
