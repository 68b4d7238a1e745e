"""A web app that makes its client on import, and a visit that needs two greenlets to run at once."""

import os
import socket
import threading
import time

import psycopg

from turnfold import StorageUnavailable, Turnfold

HELLO = {"role": "user", "content": "Hello."}
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
URL = os.environ["TURNFOLD_DATABASE_URL"]
tf, impatient = Turnfold(), Turnfold(statement_seconds=0.1)


def beside(call):
    results = []
    thread = threading.Thread(target=lambda: results.append(call()))
    thread.start()
    return lambda: thread.join() or results[0]


def refusal(client):
    try:
        client.context("c")
    except StorageUnavailable as error:
        return str(error)


def visit():
    assert tf.append("c", [HELLO] * 21) == 21  # starts the publisher
    with psycopg.connect(URL) as holder, psycopg.connect(URL, autocommit=True) as admin:
        holder.execute("LOCK turnfold.conversations")
        read = beside(lambda: tf.context("c"))
        while not admin.execute(WAITING).fetchall():
            time.sleep(0.005)
        assert "ran past TURNFOLD_STATEMENT_SECONDS" in refusal(impatient)
        holder.rollback()
        assert len(read().messages) == 21
        admin.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'turnfold'"
        )
        assert tf.append("c", HELLO) == 22

    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        connected = beside(lambda: refusal(Turnfold(f"postgresql://app@127.0.0.1:{port}/app")))
        with silent.accept()[0] as accepted:
            accepted.recv(100)
        assert "closed the connection" in connected()


def app(environ, start_response):
    visit()
    start_response("200 OK", [])
    return [b"done"]
