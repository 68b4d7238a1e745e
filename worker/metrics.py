"""Prometheus metrics, and the server for /metrics and /health. No label holds an id."""

import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from turnfold.errors import InvalidSettings, StorageUnavailable
from turnfold.policy.endpoints import DEFAULT_ENDPOINT
from turnfold.storage import coordination
from turnfold.storage.database import Database

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_OUTCOMES = ("folded", "idle", "skipped", "discarded", "waiting", "failed", "parked")

registry = prometheus.CollectorRegistry()
prometheus.ProcessCollector(registry=registry)


def _counter(name: str, about: str, *labels: str) -> prometheus.Counter:
    return prometheus.Counter(f"turnfold_{name}", about, labels, registry=registry)


def _histogram(name: str, about: str) -> prometheus.Histogram:
    return prometheus.Histogram(f"turnfold_{name}_seconds", about, buckets=_SECONDS, registry=registry)


_folds = _counter("folds", "Tasks, by how they ended.", "outcome")
_failures = _counter("fold_failures", "Failed folds, by cause.", "kind")
_calls = _counter("model_calls", "Model calls, by result.", "result")
_tokens = _counter("model_tokens", "Tokens that the provider billed.", "kind")
_endpoint_calls = _counter("endpoint_calls", "Model calls, by endpoint and result.", "endpoint", "result")
_endpoint_tokens = _counter("endpoint_tokens", "Billed tokens, by endpoint.", "endpoint", "kind")
_fold_seconds = _histogram("fold", "From claim to stored summary.")
_wait_seconds = _histogram("fold_wait", "From due to claim, of the folds that were stored.")
_call_seconds = _histogram("model_call", "The duration of a model call.")
for _outcome in _OUTCOMES:
    _folds.labels(_outcome)  # a series must exist before rate() can see its first rise


def record_fold(outcome: str, seconds: float) -> None:
    _folds.labels(outcome).inc()
    if outcome == "folded":
        _fold_seconds.observe(seconds)


def record_wait(seconds: float) -> None:
    _wait_seconds.observe(seconds)


def record_failure(kind: str) -> None:
    _failures.labels(kind).inc()


def record_call(endpoint: str, result: str, usage: tuple[int, int], seconds: float) -> None:
    _calls.labels(result).inc()
    _endpoint_calls.labels(endpoint, result).inc()
    for kind, tokens in zip(("prompt", "completion"), usage, strict=True):
        _tokens.labels(kind).inc(tokens)
        _endpoint_tokens.labels(endpoint, kind).inc(tokens)
    _call_seconds.observe(seconds)


class _PoolGauges(Collector):
    """Read from Postgres at each scrape, so every worker reports the same values."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            load = self._database.run(coordination.load())
        except StorageUnavailable:
            return
        for name, about, value in (
            ("conversations_due", "Conversations with a fold due or running.", load.due),
            ("conversations_parked", "Conversations that keep failing.", load.parked),
            ("folds_running", "Leases held in the whole pool.", load.running),
            ("oldest_wait_seconds", "How long the oldest due fold has waited.", load.oldest_wait_seconds),
            (
                "provider_failing",
                "1 while the pool backs off from the default endpoint.",
                load.provider_failing,
            ),
        ):
            yield GaugeMetricFamily(f"turnfold_{name}", about, value=value)
        about = "1 while the pool backs off from this endpoint."
        failing = GaugeMetricFamily("turnfold_endpoint_failing", about, labels=["endpoint"])
        failing.add_metric([DEFAULT_ENDPOINT], load.provider_failing)
        for endpoint in load.endpoints:
            failing.add_metric([endpoint["name"]], endpoint["failing"])
        yield failing


def serve(host: str, port: int, database: Database, trouble: Callable[[], str | None]) -> None:
    registry.register(_PoolGauges(database))

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status, body, kind = 404, b"See /metrics and /health.\n", "text/plain"
            if path == "/metrics":
                status, body, kind = 200, prometheus.generate_latest(registry), prometheus.CONTENT_TYPE_LATEST
            elif path == "/health":
                cause = trouble()
                status, body = 503 if cause else 200, f"{cause or 'ok'}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    try:
        server = ThreadingHTTPServer((host, port), Handler)
    except OSError as error:
        raise InvalidSettings(
            f"metrics cannot be served on {host}:{port}: {error.strerror}. Change TURNFOLD_METRICS_PORT."
        ) from None
    threading.Thread(target=server.serve_forever, name="turnfold-metrics", daemon=True).start()
