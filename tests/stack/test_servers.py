import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psycopg
import pytest
import redis

from turnfold.stack import Redis, StackError


def query(url, text):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(text)
        return cursor.fetchall() if cursor.description else None


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_postgres_is_utf8_on_loopback_and_wants_its_password(postgres):
    assert query(postgres.url, "SHOW server_encoding") == [("UTF8",)]
    assert query(postgres.url, "SHOW listen_addresses") == [("127.0.0.1",)]
    with pytest.raises(psycopg.OperationalError, match="password"):
        query(postgres.url.replace(postgres.password, "wrong"), "SELECT 1")


def test_an_applications_tables_stay_out_of_turnfolds_schema(sql):
    assert sql("SELECT current_schema()") == [("public",)]


def test_postgres_keeps_a_commit_through_a_kill_and_a_restart(own_postgres):
    query(own_postgres.url, "CREATE TABLE kept AS SELECT 7 AS n")
    own_postgres.kill()
    assert not listening(own_postgres.port)
    own_postgres.start()
    assert "automatic recovery" in own_postgres.log
    own_postgres.restart()
    assert query(own_postgres.url, "SELECT n FROM kept") == [(7,)]


def test_redis_freezes_thaws_flushes_and_returns_on_the_same_port(own_redis):
    client = redis.Redis.from_url(own_redis.url, socket_timeout=5)
    client.set("key", "value")
    own_redis.freeze()
    with socket.create_connection(("127.0.0.1", own_redis.port), timeout=0.1) as connection:
        connection.sendall(b"PING\r\n")
        with pytest.raises(TimeoutError):
            connection.recv(100)
        own_redis.thaw()
        connection.settimeout(10)
        assert connection.recv(100).startswith(b"-NOAUTH")
    assert client.get("key") == b"value"
    own_redis.flush()
    assert client.get("key") is None
    own_redis.kill()
    own_redis.start()
    assert redis.Redis.from_url(own_redis.url).ping()


def test_a_server_that_cannot_start_says_why(own_redis, tmp_path):
    with pytest.raises(StackError, match=r"(?s)Redis exited.*already in use"):
        Redis(tmp_path, port=own_redis.port).start()


def test_servers_end_when_their_parent_is_killed_even_if_frozen(server_folder, eventually):
    script = """if True:
        import pathlib, sys
        from tests.support.servers import Postgres, Redis
        folder = pathlib.Path(sys.argv[1])
        postgres, redis = Postgres(folder / "p", durable=False).start(), Redis(folder / "r").start()
        postgres.freeze()
        redis.freeze()
        print(postgres.port, redis.port, flush=True)
        input()
    """
    command = [sys.executable, "-c", script, server_folder / "orphans"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        ports = [int(port) for port in parent.stdout.readline().split()]
        assert [listening(port) for port in ports] == [True, True]
        parent.kill()
    eventually(lambda: not any(map(listening, ports)))
    eventually(lambda: not (server_folder / "orphans/p/data/postmaster.pid").exists())


def test_pgbouncer_leads_to_the_same_database(pgbouncer, database_url):
    assert pgbouncer.url != database_url
    assert query(pgbouncer.url, "SELECT current_database()") == [(urlsplit(database_url).path[1:],)]
