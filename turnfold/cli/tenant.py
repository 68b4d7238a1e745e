"""`turnfold tenant`"""

from dataclasses import asdict, replace
from typing import Any

import click

from turnfold.cli.operating import connected, echo_json, json_option, table
from turnfold.cli.terminal import console, database_url_option, inert
from turnfold.storage import limits
from turnfold.storage.limits import Limits
from turnfold.tenants import Tenant

_NONE = "none"


@click.group("tenant")
def command() -> None:
    """List and set tenants' limits and endpoints. A tenant needs neither in order to be used."""


@command.command("list")
@json_option
@database_url_option
def list_(as_json: bool, database_url: str | None) -> None:
    """List the tenants that have a limit or an endpoint."""
    with connected(database_url) as (_, database):
        _print(database.run(limits.read_all()), as_json)


@command.command("set")
@click.argument("name")
@click.option("--slots", metavar="N", help="Folds at once, in the whole pool.")
@click.option("--calls-per-minute", metavar="N", help="Model calls in any 60 seconds.")
@click.option("--tokens-per-day", metavar="N", help="Tokens in and out in a day, in UTC.")
@click.option("--endpoint", metavar="NAME", help="One that the workers declare.")
@json_option
@database_url_option
def set_(name: str, as_json: bool, database_url: str | None, **options: str | None) -> None:
    """Change what is given, and keep the rest. The value `none` removes a limit or the endpoint."""
    changes = {field: _value(text) for field, text in options.items() if text is not None}
    if not changes:
        raise click.UsageError("Give a limit or --endpoint.")
    name = Tenant(name).name
    with connected(database_url) as (_, database):
        changed = replace(database.run(limits.read(name)), **changes)
        database.run(limits.store(name, changed))
        _print({name: changed}, as_json)


def _value(text: str) -> Any:
    if text == _NONE:
        return None
    return int(text) if text.isascii() and text.isdigit() and len(text) < 30 else text


def _print(tenants: dict[str, Limits], as_json: bool) -> None:
    if as_json:
        echo_json([{"tenant": name, **asdict(each)} for name, each in tenants.items()])
    elif not tenants:
        click.echo("No tenant has a limit or an endpoint.")
    else:
        rows = table("tenant", ">slots", ">calls/min", ">tokens/day", "endpoint")
        for name, each in tenants.items():
            numbers = (each.slots, each.calls_per_minute, each.tokens_per_day)
            shown = ("any" if number is None else f"{number:,}" for number in numbers)
            rows.add_row(inert(name), *shown, each.endpoint or "default")
        console().print(rows)
