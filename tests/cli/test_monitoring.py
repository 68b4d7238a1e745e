import base64
import json
import re
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT, eventually
from tests.support.model import Reply
from turnfold import Policy
from turnfold.stack import free_port

SECRET = "Zanzibar-4471"
PLUGIN = """
from turnfold.policy.registry import register_step

@register_step("spill", kind="compress", max_calls=0)
def spill(request):
    raise ValueError(request.turns[0].message["content"])
"""


@pytest.fixture
def port():
    return free_port()


def get(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=30) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(port):
    """Each sample's value, by its name followed by its labels' values."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


def test_metrics_count_what_happened_and_the_docs_name_only_real_ones(
    tf, chat, fold, model, start_worker, port
):
    worker = start_worker(TURNFOLD_METRICS_PORT=port, TURNFOLD_MAX_ATTEMPTS=1)
    fold("first-id", 2)
    model.queue(Reply(text=""))
    chat("parked-id", 22)
    eventually(lambda: scrape(port)["turnfold_folds_total parked"])
    gate = model.hold()
    chat("slow-id", 22)
    gate.wait()

    samples = scrape(port)
    expected = {
        "turnfold_folds_total folded": 2,
        "turnfold_fold_failures_total bad_reply": 1,
        "turnfold_model_calls_total ok": 2,
        "turnfold_model_calls_total bad_reply": 1,
        "turnfold_model_tokens_total prompt": sum(request.prompt_tokens for request in model.requests[:3]),
        "turnfold_fold_seconds_count": 2,
        "turnfold_fold_wait_seconds_count": 2,
        "turnfold_model_call_seconds_count": 3,
        "turnfold_conversations_due": 1,
        "turnfold_conversations_parked": 1,
        "turnfold_folds_running": 1,
        "turnfold_provider_failing": 0,
    }
    assert {name: samples[name] for name in expected} == expected
    assert samples["turnfold_oldest_wait_seconds"] > 0
    assert "-id" not in str(samples)
    assert get(port, "/other")[0] == 404

    first = next(each for each in worker.events("fold") if each["outcome"] == "folded")
    assert (first["conversation"], first["detail"], first["calls"]) == ("first-id", "1-12 by summarize", 1)

    page = (ROOT / "docs" / "operations.md").read_text()
    [group] = yaml.safe_load(page.partition("```yaml")[2].partition("```")[0])["groups"]
    names = {name.split()[0] for name in samples if name.startswith("turnfold_")}
    for rule in group["rules"]:
        used = set(re.findall(r"turnfold_\w+", rule["expr"]))
        assert used and used <= names, rule
        for name, values in re.findall(r'(turnfold_\w+)\{\w+=~?"([^"]+)"', rule["expr"]):
            assert all(f"{name} {value}" in samples for value in values.split("|")), rule
    listed = set(re.findall(r"^\| `(turnfold_\w+)`", page, re.MULTILINE))
    assert listed == {
        re.sub("_(bucket|count|sum)$", "", name) for name in names if not name.endswith("_created")
    }


def test_health_fails_with_the_cause_while_a_server_is_down(own_postgres, own_redis, start_worker, port):
    def health(status, words):
        eventually(lambda: (answer := get(port, "/health"))[0] == status and words in answer[1])

    start_worker(TURNFOLD_METRICS_PORT=port)
    health(200, "ok")
    own_postgres.stop()
    health(503, "Postgres cannot be reached")
    samples = scrape(port)
    assert "turnfold_folds_total folded" in samples and "turnfold_conversations_due" not in samples
    own_postgres.start()
    health(200, "ok")
    own_redis.kill()
    health(503, "Redis cannot be reached")
    own_redis.start()
    health(200, "ok")


def test_no_text_or_key_reaches_logs_metrics_redis_or_errors_even_at_debug(
    tf, model, start_worker, port, cli, sql, redis_url, database_url, tmp_path
):
    def echo(status):
        return lambda request: Reply.error(status, f"{model.api_key} {SECRET} {request.text}")

    Path("spilling.py").write_text(PLUGIN)
    definition = {"name": "spills", "steps": [{"id": "spill", "kind": "compress", "max_calls": 0}]}
    tf.set_policy(Policy("spills"))
    sql("UPDATE turnfold.policies SET definition = %s WHERE name = 'spills'", [json.dumps(definition)])
    # A trigger keeps every error, since the next attempt overwrites it.
    sql("""
        CREATE TABLE public.seen (error text);
        CREATE FUNCTION public.see() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO public.seen VALUES (new.error); RETURN new; END';
        CREATE TRIGGER see AFTER UPDATE ON turnfold.conversations FOR EACH ROW EXECUTE FUNCTION public.see();
        CREATE TRIGGER see AFTER UPDATE ON turnfold.pool FOR EACH ROW EXECUTE FUNCTION public.see();
    """)
    model.queue(
        *map(echo, (400, 401, 429, 500)),
        Reply(body=f"<html>{SECRET}</html>"),
        Reply(text=f"The code is {SECRET} and", finish_reason="length"),
        Reply(message={"content": None, "refusal": SECRET}),
        Reply(drop=True),
        f"The user gave the code {SECRET}.",
    )
    turns = [{"role": "user", "content": f"My code is {SECRET}."}] * 22

    with redis.Redis.from_url(redis_url) as server, server.monitor() as monitor:
        worker = start_worker(
            fresh=True,  # the SDK reads OPENAI_LOG when it is imported
            OPENAI_LOG="debug",
            PYTHONPATH=f"{ROOT}:{tmp_path}",
            TURNFOLD_LOG_LEVEL="DEBUG",
            TURNFOLD_METRICS_PORT=port,
            TURNFOLD_PLUGINS="spilling",
            TURNFOLD_RETRY_SECONDS=0.01,
            TURNFOLD_SWEEP_SECONDS=0.05,
        )
        tf.append("a", turns)
        tf.wait("a")
        tf.append("b", turns, policy="spills")
        eventually(lambda: "ValueError" in cli("status"))
        server.echo("the end")
        commands = []
        while "the end" not in (command := monitor.next_command()["command"]):
            commands.append(command)

    assert SECRET in tf.context("a").summary
    errors = sql("SELECT DISTINCT error FROM public.seen WHERE error IS NOT NULL")
    assert len(errors) >= 7
    bodies = [base64.b64decode(body) for body in re.findall(r'"body": "([\w+/=]+)"', " ".join(commands))]
    assert b'[["a"], {}, {}]' in bodies
    served = get(port, "/metrics")[1] + get(port, "/health")[1]
    worker.stop()
    passwords = filter(None, (urlsplit(url).password for url in (database_url, redis_url)))
    sent = [command for command in commands if not command.upper().startswith(("AUTH", "HELLO"))]
    for hidden in (SECRET, model.api_key, *passwords):
        for place in (worker.log, served, sent, bodies, errors, cli("status", "--json")):
            assert hidden not in str(place)
    for line in filter(None, worker.log.splitlines()):
        # The log also holds standard output, where Celery announces its shutdown.
        assert line.startswith("worker: ") or {"time", "level", "event"} <= json.loads(line).keys()
