"""A process has one tracer provider for good, so each story runs in a process of its own."""

import json
import os
import subprocess
import sys

from tests.integrations.scripting import doc_blocks
from tests.support import ROOT
from tests.support.model import Reply
from turnfold.tenants import Tenant

SECRET = "heliotrope"
CLIENT = f"""
import asyncio, contextlib, json, sys
sys.modules["opentelemetry"] = None  # as if it were not installed
import turnfold

tf = turnfold.Turnfold(*sys.argv[1:])
said = {{"role": "user", "content": "My password is {SECRET}."}}
tf.append("quiet", said)
del sys.modules["opentelemetry"]

from opentelemetry import trace
assert tf.operations.context("quiet", None, None).__qualname__.startswith("Operations."), "it is wrapped"

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

async def main():
    async with turnfold.AsyncTurnfold(*sys.argv[1:]) as atf:
        await atf.append("c", [said, {{"role": "assistant", "content": "{SECRET} " * 20_000}}])
        await atf.context("c", max_tokens=99, query="{SECRET}")
        with contextlib.suppress(turnfold.InvalidPolicy):
            await atf.append("c", said, policy="missing")

with provider.get_tracer("app").start_as_current_span("request"):
    acme = tf.tenant("acme")
    acme.append("c", said, key="k", metadata={{"note": "{SECRET}"}})
    acme.context("c")
    with contextlib.suppress(turnfold.KeyConflict):
        acme.append("c", {{"role": "user", "content": "Not {SECRET}."}}, key="k")
    with contextlib.suppress(turnfold.InvalidMessage):
        acme.append(said, {{"role": "{SECRET}"}})
    asyncio.run(main())
print(json.dumps([json.loads(span.to_json()) for span in exporter.get_finished_spans()]))
"""


def test_appends_and_reads_are_spans_once_a_provider_is_set(database_url, redis_url):
    done = subprocess.run(
        [sys.executable, "-c", CLIENT, database_url, redis_url], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert SECRET not in done.stdout
    *spans, request = json.loads(done.stdout)
    assert {span["parent_id"] for span in spans} == {request["context"]["span_id"]}
    found = [(span["name"], span["attributes"].get("error.type"), span["status"]) for span in spans]
    fine, failed = {"status_code": "UNSET"}, {"status_code": "ERROR"}
    assert found == [
        ("turnfold.append", None, fine),
        ("turnfold.context", None, fine),
        ("turnfold.append", "KeyConflict", failed),
        ("turnfold.append", "InvalidMessage", failed),
        ("turnfold.append", None, fine),
        ("turnfold.context", None, fine),
        ("turnfold.append", "InvalidPolicy", failed),
    ]
    ids = {"turnfold.tenant": "acme", "gen_ai.conversation.id": "c"}
    assert spans[0]["attributes"] == {**ids, "turnfold.last_seq": 1}
    assert spans[1]["attributes"]["turnfold.messages"] == 1
    assert 0 < spans[5]["attributes"]["turnfold.tokens"] <= 99


def test_a_worker_with_the_documented_plugin_exports_its_folds(tf, sql, model, start_worker, tmp_path):
    (plugin,) = (code for code in doc_blocks("operations.md", "python") if "TracerProvider" in code)
    path = tmp_path / "spans.jsonl"
    exporter = (
        f"ConsoleSpanExporter(out=open({str(path)!r}, 'w'), formatter=lambda s: s.to_json(None) + '\\n')"
    )
    (tmp_path / "traces.py").write_text(plugin.replace("ConsoleSpanExporter()", exporter))
    refusal = Reply(status=500, body={"error": {"message": f"Cannot say {SECRET}."}})
    model.script = lambda request: refusal if request.number == 1 else None
    worker = start_worker(
        fresh=True, TURNFOLD_PLUGINS="traces", PYTHONPATH=os.pathsep.join(map(str, (ROOT, tmp_path)))
    )
    acme = tf.tenant("acme")
    acme.append("c", [{"role": ("user", "assistant")[n % 2], "content": f"{SECRET} {n}"} for n in range(22)])
    acme.wait("c")
    # No sweep finds this one, so a task for the other gives way to it.
    sql("""
        SELECT turnfold.append('hidden', json_agg(message), tenant => 'globex') FROM turnfold.turns;
        UPDATE turnfold.conversations SET sweep_at = 'infinity' WHERE due_at IS NOT NULL
    """)
    tf.operations.publisher.wake(Tenant("acme").key("c"))
    tf.tenant("globex").wait("hidden")
    worker.stop()
    assert SECRET not in path.read_text()
    spans = [span for line in path.read_text().splitlines() if (span := json.loads(line))]
    assert {span["name"] for span in spans} == {"turnfold.fold"}
    names = ("turnfold.tenant", "gen_ai.conversation.id", "turnfold.outcome")
    called = [span for span in spans if span["attributes"]["turnfold.calls"]]
    assert [(*map(span["attributes"].get, names), span["status"]["status_code"]) for span in called] == [
        ("acme", "c", "failed", "ERROR"),
        ("acme", "c", "folded", "UNSET"),
        ("globex", "hidden", "folded", "UNSET"),
    ]
