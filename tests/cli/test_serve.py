import json
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

from click.testing import CliRunner

from turnfold.cli.main import main

BODY = b'{"messages": [{"role": "user", "content": "Hello."}]}'


def test_serve_listens_on_loopback_and_finishes_a_request_before_it_stops(database_url, tf, eventually):
    database = ["--database-url", database_url]
    key = CliRunner().invoke(main, ["key", "create", *database]).stdout.strip()
    head = f"POST /v1/conversations/c/turns HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
    head += f"Content-Length: {len(BODY)}\r\nExpect: 100-continue\r\n\r\n"
    command = [sys.executable, "-m", "turnfold", "serve", "--port", "0", *database]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            url = urlsplit(json.loads(process.stdout.readline())["url"])
            assert url.hostname == "127.0.0.1"
            second = CliRunner().invoke(main, ["serve", "--port", str(url.port), *database])
            assert second.exit_code == 1 and "another --host or --port" in second.stderr

            def is_closed():
                with socket.socket() as probe:
                    return probe.connect_ex((url.hostname, url.port)) != 0

            with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
                connection.sendall(head.encode())
                assert connection.recv(1000).startswith(b"HTTP/1.1 100")
                process.send_signal(signal.SIGTERM)
                eventually(is_closed)
                connection.sendall(BODY)
                assert connection.recv(12) == b"HTTP/1.1 200"
            assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 0)
        finally:
            process.kill()
    assert len(tf.history("c")) == 1


def test_a_bad_upstream_setting_is_one_line_before_anything_listens():
    env = {"TURNFOLD_UPSTREAM_URL": "http://127.0.0.1:99999/v1"}
    arguments = ["serve", "--port", "0", "--database-url", "postgresql://127.0.0.1/unused"]
    result = CliRunner().invoke(main, arguments, env=env)
    assert result.exit_code == 1
    [line] = result.output.splitlines()
    assert line.startswith("Error: TURNFOLD_UPSTREAM_URL is not a URL")
