import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis

from tests.support import eventually
from tests.support.model import Reply
from tests.support.servers import Redis
from turnfold.cli import doctor_checks
from turnfold.stack import free_port


@pytest.fixture
def doctor(cli, model, redis_url):
    """Gives each check's result and detail as one line. The model is always the scripted one."""

    def run(*arguments, code=1, **env):
        report = cli(
            "doctor", "--json", *arguments, code=code, **{**model.env, "TURNFOLD_REDIS_URL": redis_url, **env}
        )
        assert report["ok"] == (code == 0)
        assert "hunter2" not in str(report) and model.api_key not in str(report)
        return {each["check"]: f"{each['result']}: {each['detail']}" for each in report["checks"]}

    return run


def test_a_working_stack_passes_with_one_short_call(doctor, model, start_worker, cli, sql, redis_url):
    start_worker()
    eventually(lambda: sql("SELECT 1 FROM turnfold.workers"))
    found = doctor(code=0)
    assert list(found) == ["settings", "database", "schema", "policies", "redis", "workers", "folds", "model"]
    assert all(line.startswith("ok") for line in found.values()), found
    assert doctor("--skip-model", code=0)["model"].startswith("skip")
    assert [request.prompt_tokens < 30 for request in model.requests] == [True]
    assert sql("SELECT 1 FROM turnfold.conversations") == []

    printed = cli("doctor", "--redis-url", redis_url)
    assert "skip  model     none is set up here; the workers use scripted" in printed
    assert printed.endswith("No check failed.\n")


def test_workers_on_another_queue_and_their_wrong_key_are_found(
    doctor, chat, model, start_worker, cli, monkeypatch
):
    monkeypatch.setattr(doctor_checks, "PROBE_SECONDS", 0.2)
    model.script = lambda request: Reply.error(401)
    start_worker(TURNFOLD_QUEUE="other")
    chat("a", 22)
    eventually(lambda: cli("status", "--json")["provider"]["failing"])
    found = doctor("--skip-model")
    assert found["workers"].startswith("fail") and "TURNFOLD_QUEUE" in found["workers"]
    assert found["folds"].startswith("fail") and "OPENAI_API_KEY" in found["folds"]
    assert "failing (setup)" in cli("status")


def test_each_failure_of_the_model_names_its_fix(doctor, model):
    for reply, fix in [
        (Reply.error(401, f"Incorrect API key provided: {model.api_key}"), "OPENAI_API_KEY"),
        (Reply.error(404), "TURNFOLD_MODEL"),
        (Reply.error(429, code="insufficient_quota"), "billing"),
        (Reply(body="<html>"), "OPENAI_BASE_URL"),
    ]:
        model.queue(reply)
        line = doctor()["model"]
        assert line.startswith("fail") and fix in line

    model.queue(Reply.error(400, "Unsupported parameter", param="temperature"))
    assert doctor()["model"].startswith("ok")
    assert doctor(TURNFOLD_MODEL="local")["model"].startswith("ok")
    assert doctor(OPENAI_BASE_URL=None, OPENAI_API_KEY=None)["model"].startswith(
        "fail: no model is configured"
    )


def test_each_failure_of_the_database_names_its_fix(
    doctor, sql, database_url, empty_database_url, dead_redis_url
):
    assert "Start `turnfold worker`" in doctor()["workers"]
    assert "TURNFOLD_DATABASE_URL is not set" in doctor(TURNFOLD_DATABASE_URL=None)["database"]
    found = doctor("--database-url", dead_redis_url.replace("redis://", "postgresql://me"))
    assert "Postgres cannot be reached" in found["database"]
    assert (found["workers"][:4], found["redis"][:2], found["model"][:2]) == ("skip", "ok", "ok")
    assert (
        "Percent-encode"
        in doctor("--database-url", "postgresql://127.0.0.1:hunter2/x@127.0.0.1/x")["database"]
    )
    assert "read-only" in doctor(PGOPTIONS="-c default_transaction_read_only=on")["database"]

    assert "Run `turnfold migrate`" in doctor("--database-url", empty_database_url)["schema"]
    sql("UPDATE turnfold.alembic_version SET version_num = '0001'")
    assert "Run `turnfold migrate`" in doctor()["schema"]
    sql("UPDATE turnfold.alembic_version SET version_num = '9999'")
    assert "Upgrade Turnfold" in doctor()["schema"]


def test_a_redis_that_a_worker_could_not_use_is_named(
    doctor, own_redis, dead_redis_url, tmp_path, monkeypatch
):
    def about(url):
        return doctor("--skip-model", "--redis-url", url)["redis"]

    with Redis(tmp_path / "cluster", "cluster-enabled yes", f"cluster-port {free_port()}") as cluster:
        assert "Redis Cluster" in about(cluster.url)
        assert "Redis Cluster" in about(f"{cluster.url[:-1]}1")
    own_redis.ask("ACL SETUSER", "app", "on", ">secret", "~*", "resetchannels", "+@all")
    assert re.match("warn.*channels", about(f"redis://app:secret@127.0.0.1:{own_redis.port}"))
    assert "unknown parameter" in about(f"{own_redis.url}?colour=red")
    assert "no master" in about(f"{dead_redis_url.replace('redis:', 'sentinel:')}?master_name=main")
    monkeypatch.setattr(redis, "VERSION", (5, 2, 1))
    assert re.match("warn.*needs 6.1", about(own_redis.url))
    own_redis.ask("REPLICAOF", "127.0.0.1", urlsplit(dead_redis_url).port)
    assert re.match("fail.*replica", about(own_redis.url))


def test_each_failure_of_redis_names_its_fix(doctor, redis_url, dead_redis_url):
    assert "TURNFOLD_REDIS_URL is not set" in doctor(TURNFOLD_REDIS_URL=None)["redis"]
    assert "cannot be reached" in doctor("--redis-url", dead_redis_url)["redis"]
    assert "TURNFOLD_REDIS_URL" in str(doctor("--redis-url", "redis://127.0.0.1:hunter2/x@127.0.0.1/0"))
    with redis.Redis.from_url(redis_url) as server:
        server.config_set("requirepass", "another")
    assert "refused the password" in doctor()["redis"]


def test_a_misspelled_or_bad_setting_is_pointed_out(doctor):
    Path(".env").write_text("TURNFOLD_CONCURENCY=hunter2\nOPENAI_ORG_ID=x\n")
    assert (
        doctor()["settings"]
        == "warn: TURNFOLD_CONCURENCY is not a setting; did you mean TURNFOLD_CONCURRENCY?"
    )
    assert doctor(TURNFOLD_LEASE_SECONDS="30s")["settings"].startswith(
        "fail: TURNFOLD_LEASE_SECONDS is '30s'"
    )
