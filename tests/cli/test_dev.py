import http.client
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import httpx
import pytest
from celery import Celery
from click.testing import CliRunner

from turnfold import Turnfold
from turnfold.cli.demo_sample import sample_messages
from turnfold.cli.main import main
from turnfold.stack import Flower, Postgres, StackError, free_port
from turnfold.stack.kept import choose_ports, write_env
from turnfold.stack.process import port_is_free


@contextmanager
def dev(folder, *arguments):
    """Gives what it printed, and stops it with SIGTERM."""
    command = [sys.executable, "-m", "turnfold", "dev", "--data-dir", folder, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            printed = ""
            while "Ready." not in printed:
                line = process.stdout.readline()
                assert line, printed
                printed += line
            yield printed
        finally:
            process.send_signal(signal.SIGTERM)
            rest = process.communicate(timeout=60)[0]
    assert process.returncode == 0, rest


def worker_log(folder, runs):
    """From that many starts on."""
    return (folder / "dev.log").read_text().split("worker_ready", runs)[-1]


def test_dev_shows_folds_in_flower_keeps_its_data_and_restarts_its_worker(server_folder, eventually):
    folder = server_folder / "dev"
    Postgres(folder / "postgres", durable=False).initialize()  # quicker than a synced one
    ports = {name: free_port() for name in ("postgres", "redis", "flower", "server")}
    with dev(folder, *(f"--{name}-port={port}" for name, port in ports.items())) as first:
        assert "Summarizer: local" in first and "TURNFOLD_UPSTREAM_URL" in first
        urls = re.findall(r"export TURNFOLD_\w+=(\S+)", first)
        assert [urlsplit(url).port for url in urls] == [ports["postgres"], ports["redis"]]
        flower = Flower(folder / "flower", *urls, port=ports["flower"])
        assert f"{flower.url} (user turnfold, password {flower.password})" in first
        assert any("dev" in name for name in eventually(lambda: flower.get("/api/workers")))
        eventually(lambda: flower.get("/api/workers?status=1"))

        with Turnfold(*urls) as tf:
            tf.append("chat-42", sample_messages()[:21])
            tf.wait("chat-42")
            before = tf.context("chat-42")
        [address] = re.findall(r"inspector: (\S+)", first)
        [key] = re.findall(r"tf_\w+", first)
        assert urlsplit(address).port == ports["server"]
        assert f"TURNFOLD_URL={address}\nexport TURNFOLD_KEY={key}\n" in (folder / "env").read_text()
        with httpx.Client(base_url=address, headers={"Authorization": f"Bearer {key}"}) as api:
            assert api.post("/v1/conversations/chat-42/context").json()["messages"] == before.messages
        [task, *_] = eventually(
            lambda: [task for task in flower.get("/api/tasks").values() if "folded" in str(task["result"])]
        )
        assert (task["name"], task["state"]) == ("turnfold.fold", "SUCCESS")
        assert "chat-42" in task["args"]
        assert task["runtime"] > 0

        with closing(http.client.HTTPConnection("127.0.0.1", flower.port)) as anonymous:
            anonymous.request("GET", "/api/tasks")
            assert anonymous.getresponse().status == 401
        second = CliRunner().invoke(main, ["dev", "--data-dir", str(folder)])
        assert second.exit_code == 1
        assert "already running" in second.stderr
    assert all(map(port_is_free, ports.values()))

    with dev(folder) as again, Turnfold(*urls) as tf:
        assert again == first[first.index("Summarizer") :]
        assert before.summarized_through > 0
        assert tf.context("chat-42").messages == before.messages

        stopping = Celery(broker=urls[1], set_as_current=False)
        eventually(lambda: stopping.control.shutdown() or "worker_stopped" in worker_log(folder, runs=2))
        stopping.close()
        tf.append("after-a-restart", sample_messages()[:21])
        tf.wait("after-a-restart")


def test_a_taken_port_is_replaced_unless_it_was_asked_for(tmp_path):
    port = free_port()
    assert choose_ports(tmp_path, {"redis": port})["redis"] == port
    with socket.create_server(("127.0.0.1", port)):
        with pytest.raises(StackError, match="--redis-port"):
            choose_ports(tmp_path, {"redis": port})
        assert choose_ports(tmp_path, {"redis": None})["redis"] != port


def test_the_settings_are_in_the_working_folder_also_when_the_data_cannot_be(tmp_path):
    elsewhere, here = tmp_path / "elsewhere", tmp_path / ".turnfold"
    elsewhere.mkdir()
    assert write_env("export A=1", elsewhere, is_default=False) == elsewhere / "env"
    assert not here.exists()
    assert write_env("export A=2", elsewhere, is_default=True) == here / "env"
    assert ((here / "env").read_text(), (here / "env").stat().st_mode & 0o777) == ("export A=2", 0o600)
    assert (here / ".gitignore").read_text() == "*\n"
