"""What `turnfold doctor` checks. Each failure names its fix, and no finding quotes a password or a key."""

import io
import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path

from dotenv import dotenv_values

from turnfold.cli.doctor_finding import Finding
from turnfold.cli.doctor_models import check_endpoint_names, check_models
from turnfold.cli.operating import counted, duration
from turnfold.encoders.configured import load
from turnfold.errors import InvalidPolicy, InvalidSettings, TurnfoldError
from turnfold.plugins import load_plugins
from turnfold.recall.analyzer import analyzer, split
from turnfold.settings import Settings, variable
from turnfold.storage import endpoints, policies, status
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.database import Database
from turnfold.storage.redis_errors import NO_MONITORING, too_old_for_workers
from turnfold.storage.status import Record
from turnfold.summarizers.declared import PREFIX
from turnfold.text.decoding import decode_text

PROBE_SECONDS = 3.0
_PROBE = "turnfold-doctor"  # a task for a conversation that is not due does nothing
_LONG_WAIT = 300


def examine(database_url: str | None, redis_url: str | None, *, call_model: bool) -> Iterator[Finding]:
    try:
        settings = Settings.load(database_url=database_url, redis_url=redis_url)
        load_plugins(settings.plugins)
    except TurnfoldError as error:
        yield Finding("settings", "fail", str(error))
        return
    yield _settings()
    activity = yield from _storage(settings)
    yield (redis := _redis(settings))
    if activity is None:
        yield Finding("workers", "skip", "needs the database")
    else:
        yield _workers(activity, settings if redis.result != "fail" else None)
        yield _folds(activity)
    yield from check_models(settings, activity, call_model)
    if finding := _encoder(settings, activity["workers"] if activity else []):
        yield finding


def _settings() -> Finding:
    names, dotenv = set(os.environ), Path(".env")
    if dotenv.is_file():
        names |= set(dotenv_values(stream=io.StringIO(decode_text(dotenv.read_bytes(), ".env"))))
    known = [variable(field.name) for field in fields(Settings)]
    slips = [
        f"{name} is not a setting; did you mean {near[0]}?"
        for name in sorted(names.difference(known))
        if name.upper().startswith(("TURNFOLD", "OPENAI_"))
        and not name.startswith(PREFIX)
        and (near := get_close_matches(name.upper(), known, n=1, cutoff=0.85))
    ]
    if slips:
        return Finding("settings", "warn", " ".join(slips))
    return Finding("settings", "ok", f"read from the environment{' and .env' if dotenv.is_file() else ''}")


def _storage(settings: Settings) -> Generator[Finding, None, Record | None]:
    """Returns what the pool is doing, if the database can say."""
    check = "database"
    try:
        with closing(Database(settings)) as database:
            server = database.run(status.server())
            about = f"Postgres {server['version']}, database {server['name']}"
            if server["read_only"]:
                yield Finding(
                    check, "fail", f"{about}, is read-only. Point TURNFOLD_DATABASE_URL at the primary."
                )
            else:
                yield Finding(check, "ok", about)
            check = "schema"
            yield (schema := _schema(database.run(status.revision())))
            if schema.result == "fail":
                return None
            activity = database.run(status.activity())
            check = "policies"
            yield _policies(database)
            yield from check_endpoint_names(database.run(endpoints.asked_for()), activity)
            return activity
    except TurnfoldError as error:
        yield Finding(check, "fail", str(error))
        return None


def _schema(revision: str | None) -> Finding:
    if revision is None:
        return Finding("schema", "fail", "the database is not migrated. Run `turnfold migrate`.")
    try:
        from turnfold.migrations.runner import latest_revision
    except ModuleNotFoundError:
        return Finding("schema", "skip", f"at revision {revision}; comparing it needs the worker extra")
    if revision == (latest := latest_revision()):
        return Finding("schema", "ok", f"at revision {revision}, the latest")
    fix = "Run `turnfold migrate`." if revision < latest else "Upgrade Turnfold here."
    return Finding(
        "schema", "fail", f"the database is at revision {revision}, and this release at {latest}. {fix}"
    )


def _policies(database: Database) -> Finding:
    stored = database.run(policies.read_all())
    for policy in stored.values():
        try:
            policy.check_registered()
        except InvalidPolicy as error:
            return Finding("policies", "warn", f"{policy.name!r} cannot run with the settings here: {error}")
    return Finding("policies", "ok", f"{len(stored):,} stored, and all their steps are registered")


def _redis(settings: Settings) -> Finding:
    try:
        broker = Broker(settings)
    except InvalidSettings as error:
        return Finding("redis", "fail", str(error))
    try:
        with closing(broker):
            about = f"{broker.address}, {counted(broker.length(), 'message')} queued"
            broker.check()
    except BrokerUnavailable as error:
        return Finding(
            "redis", "warn" if str(error) == NO_MONITORING else "fail", f"{broker.address} {error}"
        )
    if outdated := too_old_for_workers():
        return Finding("redis", "warn", f"{about}. Clients work here, but {outdated}")
    return Finding("redis", "ok", about)


def _workers(activity: Record, settings: Settings | None) -> Finding:
    """A heartbeat shows that a worker has the same database; only a task shows that it has the same queue."""
    if not (workers := activity["workers"]):
        return Finding("workers", "fail", "none is running. Start `turnfold worker` with the same database.")
    slots = sum(worker["concurrency"] for worker in workers)
    about = f"{len(workers):,} running, with {counted(slots, 'slot')}"
    if settings is None:
        return Finding("workers", "warn", f"{about}; whether they take tasks is unknown without Redis")
    if _is_consumed(settings):
        if others := {split(worker["analyzer"])[0] or "release 1's" for worker in workers} - {analyzer()}:
            advice = "Recall may miss words. Install the same Turnfold and PyStemmer everywhere."
            return Finding(
                "workers", "warn", f"{about}; some index by {min(others)}, not {analyzer()}. {advice}"
            )
        return Finding("workers", "ok", f"{about}; a test task was taken")
    if activity["backlog"]["running"] >= slots:
        return Finding("workers", "warn", f"{about}, all busy. Add workers, or raise TURNFOLD_CONCURRENCY.")
    return Finding(
        "workers",
        "fail",
        f"{about}, but none took a test task within {PROBE_SECONDS:g} s. "
        "Check their logs, and that they have the same TURNFOLD_REDIS_URL and TURNFOLD_QUEUE.",
    )


def _is_consumed(settings: Settings) -> bool:
    deadline = time.monotonic() + PROBE_SECONDS
    with closing(Broker(settings)) as broker, suppress(BrokerUnavailable):
        broker.publish([_PROBE])
        while time.monotonic() < deadline:
            if _PROBE not in broker.waiting(1000):
                return True
            time.sleep(0.05)
    return False


def _folds(activity: Record) -> Finding:
    backlog, provider = activity["backlog"], activity["provider"]
    if provider["failing"]:
        return Finding("folds", "fail", f"the workers' model calls fail: {provider['error']}")
    for each in activity["endpoints"]:
        if each["failing"]:
            return Finding("folds", "fail", f"the workers' calls to {each['name']} fail: {each['error']}")
    if backlog["parked"]:
        parked = counted(backlog["parked"], "conversation")
        return Finding(
            "folds",
            "warn",
            f"{parked} parked. `turnfold status` gives the causes; then `turnfold retry --all`.",
        )
    due = f"{backlog['due']:,} due"
    if (wait := backlog["oldest_wait_seconds"]) > _LONG_WAIT:
        return Finding("folds", "warn", f"{due}, the oldest for {duration(wait)}. See `turnfold status`.")
    return Finding("folds", "ok", f"{due}, none parked")


def _encoder(settings: Settings, workers: list[Record]) -> Finding | None:
    theirs = {split(worker["analyzer"])[1] or "none" for worker in workers}
    if not settings.encoder:
        used = ", ".join(sorted(theirs - {"none"}))
        return (
            Finding("encoder", "warn", f"the workers use {used}; set TURNFOLD_ENCODER here too.")
            if used
            else None
        )
    try:
        own = load(settings.encoder, download=False).name
    except TurnfoldError as error:
        return Finding("encoder", "fail", str(error))
    if others := theirs - {own}:
        advice = "Give them the same TURNFOLD_ENCODER, and look for encoder_unavailable in their logs."
        return Finding("encoder", "warn", f"this is {own}, but some workers use {min(others)}. {advice}")
    return Finding("encoder", "ok", own)
