"""`turnfold usage`"""

from datetime import datetime

import click

from turnfold.cli.operating import connected, echo_json, json_option, table
from turnfold.cli.terminal import console, database_url_option, inert, tenant_option
from turnfold.storage import usage
from turnfold.tenants import Tenant

_COUNTS = ("calls", "prompt_tokens", "completion_tokens")


@click.command("usage")
@click.option(
    "--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="The first day, in UTC."
)
@tenant_option
@json_option
@database_url_option
def command(since: datetime | None, tenant: Tenant | None, as_json: bool, database_url: str | None) -> None:
    """Show model calls and tokens by day, tenant and model. Without --tenant, those of all tenants."""
    with connected(database_url) as (_, database):
        entries = database.run(usage.read(tenant.name if tenant else None, since.date() if since else None))
    if as_json:
        echo_json([entry._asdict() | {"day": str(entry.day)} for entry in entries])
    elif not entries:
        click.echo("No model calls.")
    else:
        rows = table("day", "tenant", "endpoint", "model", ">calls", ">tokens in", ">tokens out")
        for entry in entries:
            names = map(inert, (str(entry.day), entry.tenant, entry.endpoint, entry.model))
            rows.add_row(*names, *(f"{getattr(entry, name):,}" for name in _COUNTS))
        totals = (f"{sum(getattr(entry, name) for entry in entries):,}" for name in _COUNTS)
        rows.add_row("total", "", "", "", *totals, style="bold")
        console().print(rows)
