"""The Celery app, its one task, and the worker's start and stop."""

import gc
import logging
import os
import socket
import threading
from dataclasses import replace
from typing import Any

from celery import bootsteps, signals
from celery.concurrency.thread import TaskPool

from turnfold.errors import InvalidSettings, NotMigrated, StorageUnavailable, TurnfoldError
from turnfold.memory.judge import shipped_weights
from turnfold.messages.checks import check_id
from turnfold.settings import Settings
from turnfold.storage.broker import TASK_NAME
from turnfold.storage.redis_url import read_redis_url
from turnfold.tenants import name_in
from turnfold.worker import logs, metrics
from turnfold.worker.celery_overrides import Dispatcher, SteadyConsumer, isolated_app
from turnfold.worker.fold import fold
from turnfold.worker.runtime import Runtime

_HAND_BACK_SECONDS = 1.5  # with the default grace period, within the 10 s that Docker allows
_OBJECTS_PER_COLLECTION = 20_000

app = isolated_app("turnfold")
app.events.dispatcher_cls = Dispatcher


class _Process:
    settings: Settings | None = None  # given to `run`; otherwise they come from the environment
    runtime: Runtime | None = None


def _configuration() -> dict[str, Any]:
    try:
        settings = _Process.settings or Settings.load()
        address = read_redis_url(settings.require("redis_url"))
    except InvalidSettings as error:
        raise SystemExit(f"Error: {error}") from None
    seconds = max(1, settings.connect_seconds)
    sentinel = {"master_name": address.master_name, "sentinel_kwargs": address.sentinel_options(seconds)}
    return {
        "broker_url": address.kombu_url(),
        "broker_use_ssl": address.tls or False,
        # Or a primary that becomes a replica would end the worker.
        "broker_channel_error_retry": True,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_transport_options": {
            **(sentinel if address.master_name else {}),
            "socket_timeout": seconds,
            "socket_connect_timeout": seconds,
            # A primary that vanishes closes no socket, so only this leads the consumer to its successor.
            "health_check_interval": 2 * seconds,
            "socket_keepalive": True,
            # Leases and the sweep redeliver. An ack that went to Redis could time out, and kombu would
            # then count that slot as busy for ever.
            "ack_emulation": False,
        },
        "accept_content": ["json"],
        "task_default_queue": settings.queue,
        "task_ignore_result": True,
        # Or each pool thread would look up a (disabled) backend of its own, at 10 ms apiece.
        "result_backend_thread_safe": True,
        # With a prefetch of 1, late acks keep a busy worker from holding what an idle one could take.
        "task_acks_late": True,
        "worker_prefetch_multiplier": 1,
        "worker_pool": "threads",
        "worker_consumer": SteadyConsumer,
        "worker_concurrency": settings.concurrency,
        "worker_cancel_long_running_tasks_on_connection_loss": False,
        "worker_enable_prefetch_count_reduction": False,
        "worker_send_task_events": True,
        "worker_hijack_root_logger": False,
        "worker_redirect_stdouts": False,
    }


app.add_defaults(_configuration)


# Not shared, or every app of a host application would get it too.
@app.task(name=TASK_NAME, shared=False)  # type: ignore[untyped-decorator]
def fold_task(conversation_id: str) -> str:
    """Safe to send at any time and any number of times. What it returns shows in Flower."""
    runtime = _Process.runtime
    if runtime is None or runtime.stopping.is_set():
        return "idle"
    runtime.sweeper.note_task()
    check_id(
        name_in(conversation_id) if isinstance(conversation_id, str) else conversation_id, runtime.settings
    )
    try:
        return str(fold(runtime, conversation_id))
    except Exception as error:
        # Celery would send the exception's words to Flower, and they may quote a message.
        logs.bug(error, conversation=conversation_id)
        return f"failed ({type(error).__name__})"


class _Lifecycle(bootsteps.StartStopStep):  # type: ignore[misc]
    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        if _Process.runtime is not None:
            return
        try:
            if not issubclass(worker.pool_cls, TaskPool):
                raise InvalidSettings("Turnfold runs on Celery's threads pool; leave out --pool.")
            _prepare(replace(Settings.load(), concurrency=worker.concurrency), worker.hostname)
        except TurnfoldError as error:
            raise SystemExit(f"Error: {error}") from None

    def stop(self, worker: Any) -> None:
        if _Process.runtime is not None:
            _Process.runtime.stopping.set()


app.steps["worker"].add(_Lifecycle)


def _prepare(settings: Settings, name: str) -> None:
    runtime = Runtime(settings, name)
    logs.configure(settings.log_level)
    try:
        runtime.check()
    except NotMigrated:
        raise
    except StorageUnavailable as error:
        # A worker that starts during an outage waits for it to end.
        logs.event("database_unavailable", logging.ERROR, error=str(error))
    if settings.metrics_port is not None:
        metrics.serve(settings.metrics_host, settings.metrics_port, runtime.database, runtime.trouble)
    _Process.runtime = runtime


@signals.worker_ready.connect  # type: ignore[untyped-decorator]
def _ready(**_: Any) -> None:
    if runtime := _Process.runtime:
        app.backend  # noqa: B018 - built now, and not by the first tasks
        shipped_weights()
        # What is loaded by now stays, and a fold leaves few cycles, so searching for them is mostly waste.
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        runtime.start()
        slots = runtime.settings.concurrency
        logs.event("worker_ready", worker=runtime.name, model=runtime.model_name, concurrency=slots)


@signals.worker_shutting_down.connect  # type: ignore[untyped-decorator]
def _shutting_down(**_: Any) -> None:
    """Celery would wait for the slowest model call. Folds get a grace period, and are then handed back."""
    runtime = _Process.runtime
    if runtime is None or runtime.stopping.is_set():
        return
    runtime.stopping.set()

    def give_up() -> None:
        handed_back = len(runtime.leases)
        # If Postgres does not answer, the leases are left to lapse.
        stop = threading.Thread(target=runtime.stop, daemon=True)
        stop.start()
        stop.join(_HAND_BACK_SECONDS)
        logs.event("worker_stopped", handed_back=0 if stop.is_alive() else handed_back)
        os._exit(0)  # threads that wait on a model cannot be interrupted

    timer = threading.Timer(runtime.settings.shutdown_seconds, give_up)
    timer.daemon = True
    timer.start()


@signals.worker_shutdown.connect  # type: ignore[untyped-decorator]
def _shut_down(**_: Any) -> None:
    if runtime := _Process.runtime:
        runtime.stop()
        logs.event("worker_stopped", handed_back=0)


def run(settings: Settings, name: str | None = None) -> None:
    """Runs a worker in this process until SIGTERM."""
    settings.require("redis_url")
    name = name or f"turnfold-{os.getpid()}"
    hostname = name if "@" in name else f"{name}@{socket.gethostname()}"
    _Process.settings = settings
    _prepare(settings, hostname)
    worker = app.Worker(
        hostname=hostname, quiet=True, without_gossip=True, without_mingle=True, pool_cls="threads"
    )
    worker.start()
    if worker.exitcode:
        raise SystemExit(worker.exitcode)
