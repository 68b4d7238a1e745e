"""`turnfold status`"""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from turnfold.cli.operating import connected, counted, duration, echo_json, heading, json_option, label, table
from turnfold.cli.terminal import console, database_url_option, inert, redis_url_option, tenant_option
from turnfold.errors import NotMigrated, StorageUnavailable
from turnfold.settings import Settings
from turnfold.storage import status
from turnfold.storage.broker import Broker, BrokerUnavailable
from turnfold.storage.database import Database
from turnfold.storage.status import Record
from turnfold.tenants import Tenant

_REST = (
    20  # the totals read every conversation, so a watch spends only this small a share of its time on them
)


@click.command("status")
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C. With --json, print a line each time.")
@click.option(
    "--interval", type=click.FloatRange(0.1, 86400), default=2, metavar="SECONDS", help="Default: 2."
)
@tenant_option
@json_option
@database_url_option
@redis_url_option
def command(
    watch: bool,
    interval: float,
    tenant: Tenant | None,
    as_json: bool,
    database_url: str | None,
    redis_url: str | None,
) -> None:
    """Show the backlog, the workers, running and failing folds, and the tokens spent and folded away.

    The figures span all tenants unless you name one. The workers and the queue are always the whole pool's.
    """
    with connected(database_url) as (settings, database):
        settings = replace(settings, redis_url=redis_url or settings.redis_url)
        readings = _readings(database, settings, interval, tenant)
        if not watch:
            reading = next(readings)
            echo_json(reading) if as_json else console().print(_render(reading))
            return
        with suppress(KeyboardInterrupt):
            if as_json or not console().is_terminal:
                for reading in readings:
                    echo_json(reading, indent=None) if as_json else console().print(_render(reading), "")
            with Live(console=console(), auto_refresh=False) as live:
                for reading in readings:
                    live.update(_render(reading), refresh=True)


def _readings(
    database: Database, settings: Settings, interval: float, tenant: Tenant | None
) -> Iterator[Record]:
    """Once it has had one reading, it outlasts an outage."""
    totals: Record = {}
    stale_at = 0.0
    while True:
        reading: Record = {"time": datetime.now(UTC), "tenant": tenant and tenant.name}
        try:
            if (started := time.monotonic()) >= stale_at:
                totals = database.run(status.totals(tenant))
                stale_at = started + _REST * (time.monotonic() - started)
            reading |= {**database.run(status.activity(tenant)), "queue": _queue(settings), "totals": totals}
        except StorageUnavailable as error:
            if not totals or isinstance(error, NotMigrated):
                raise
            reading["error"] = str(error)
        yield reading
        time.sleep(interval)


def _queue(settings: Settings) -> Record | None:
    if not settings.redis_url:
        return None
    try:
        with closing(Broker(settings)) as broker:
            return {"reachable": True, "messages": broker.length()}
    except (BrokerUnavailable, ValueError):
        return {"reachable": False, "messages": None}


def _render(reading: Record) -> Group:
    title = Text.assemble(("Turnfold", "bold"), (f"  {reading['time']:%Y-%m-%d %H:%M:%S} UTC", "dim"))
    if reading["tenant"]:
        title.append(f"  tenant {reading['tenant']}")
    if "error" in reading:
        return Group(title, Text(f"\n  {inert(reading['error'])}", "red"))
    backlog = reading["backlog"]
    parts: list[RenderableType] = [title, _overview(reading)]
    if reading["workers"]:
        rows = table("name", "model", ">folding", ">calls/min", ">up")
        for each in reading["workers"]:
            limit = "any" if each["calls_per_minute"] is None else f"{each['calls_per_minute']:,}"
            busy = f"{each['running']} of {each['concurrency']}"
            rows.add_row(
                inert(each["name"]), inert(each["model"]), busy, limit, duration(each["uptime_seconds"])
            )
        parts += [heading("Workers"), rows]
    if reading["endpoints"]:
        parts += [heading("Endpoints", "besides the default one"), _endpoints(reading["endpoints"])]
    if taught := [each for each in reading["workers"] if each["learned"]]:
        rows = table("worker", "lessons")
        for each in taught:
            rows.add_row(inert(each["name"]), Text("\n".join(map(inert, each["learned"]))))
        parts += [heading("Learned about the endpoint", "kept for an hour; set them to keep them"), rows]
    if running := reading["running"]:
        rows = table("conversation", "worker", ">unfolded turns", ">due for")
        for each in running:
            names = (label(each["tenant"], each["conversation"]), inert(each["worker"]))
            rows.add_row(*names, f"{each['unfolded_turns']:,}", duration(each["due_seconds"]))
        more = (
            f"the oldest {len(running)} of {backlog['running']:,}"
            if backlog["running"] > len(running)
            else ""
        )
        parts += [heading("Running", more), rows]
    if reading["errors"]:
        parts += [heading("Recent errors", "`turnfold retry` tries again now"), _errors(reading["errors"])]
    return Group(*parts)


def _overview(reading: Record) -> RenderableType:
    backlog, totals, provider, queue = (reading[key] for key in ("backlog", "totals", "provider", "queue"))
    rows = table("", "", header=False)

    def add(name: str, text: str, style: str = "") -> None:
        rows.add_row(Text(name, "dim"), Text(inert(text), style))

    if backlog["due"]:
        states = [
            f"{backlog[key]:,} {key.replace('_', ' ')}"
            for key in ("running", "backing_off", "rebuilding")
            if backlog[key]
        ]
        due = f"{counted(backlog['due'], 'conversation')}, {counted(backlog['unfolded_turns'], 'turn')}"
        add("backlog", f"{due} ({', '.join(states)})" if states else due)
        add("oldest wait", duration(backlog["oldest_wait_seconds"]))
    else:
        add("backlog", "none", "green")
    if backlog["parked"]:
        add("parked", counted(backlog["parked"], "conversation"), "red")
    if workers := reading["workers"]:
        add(
            "workers",
            f"{len(workers)}, with {counted(sum(w['concurrency'] for w in workers), 'slot')}",
            "green",
        )
    else:
        add("workers", "none; start `turnfold worker`", "red")
    if provider["failing"]:
        add("provider", _failing(provider), "red")
    if provider["quota_used"]:
        add("quota", f"{counted(provider['quota_used'], 'call')} in the last minute")
    if queue and queue["reachable"]:
        add("queue", counted(queue["messages"], "message"))
    elif queue:
        add("queue", "Redis cannot be reached; see `turnfold doctor`", "red")
    add(
        "stored",
        f"{counted(totals['conversations'], 'conversation')} ({totals['summarized']:,} summarized), "
        f"{counted(totals['turns'], 'turn')}",
    )
    add(
        "tokens spent",
        f"{totals['prompt_tokens']:,} in, {totals['completion_tokens']:,} out, "
        f"in {counted(totals['calls'], 'call')}",
    )
    removed, whole = totals["folded_away_tokens"], totals["history_tokens"]
    share = f" ({removed / whole:.0%})" if whole else ""
    add("folded away", f"{removed:,} of {counted(whole, 'token')}{share}, net of the summaries")
    add("", "a size, not a saving: `turnfold eval` counts the cost", "dim")
    return rows


def _endpoints(endpoints: list[Record]) -> RenderableType:
    rows = table("name", "model", ">workers", ">calls/min", "state")
    for each in endpoints:
        limit = each["calls_per_minute"]
        quota = "any" if limit is None else f"{each['quota_used']:,} of {limit:,}"
        state = Text(inert(_failing(each)), "red") if each["failing"] else Text("ok", "green")
        rows.add_row(each["name"], inert(each["model"]), str(each["workers"]), quota, state)
    return rows


def _failing(endpoint: Record) -> str:
    pause = f" Next try in {duration(endpoint['paused_seconds'])}." if endpoint["paused_seconds"] else ""
    return f"failing ({endpoint['error_kind']}): {endpoint['error']}{pause}"


def _errors(errors: list[Record]) -> RenderableType:
    rows = table("conversation", "state", "error")
    for each in errors:
        state = "parked" if each["parked"] else "waiting" if each["kind"] == "quota" else "retrying"
        when = f"next try in {duration(each['retry_seconds'])}" if each["retry_seconds"] else "next try now"
        if each["failed_seconds_ago"] is not None:
            ago = duration(each["failed_seconds_ago"])
            when = f"{counted(each['attempts'], 'failure')}, the last {ago} ago; {when}"
        error = Text.assemble(inert(f"{each['kind']}: {each['error']}"), (f"\n{when}", "dim"))
        name = label(each["tenant"], each["conversation"])
        rows.add_row(name, Text(state, "red" if each["parked"] else "yellow"), error)
    return rows
