"""`turnfold conversations`"""

from contextlib import closing
from dataclasses import asdict

import click

from turnfold.cli.operating import connected, echo_json, json_option, table
from turnfold.cli.terminal import console, database_url_option, inert, tenant_option
from turnfold.operations import Operations, listing
from turnfold.tenants import DEFAULT, Tenant


@click.command("conversations")
@tenant_option
@click.option("--user", metavar="USER", help="Only this user's.")
@click.option(
    "--limit", type=click.IntRange(1, listing.MAX_PAGE_SIZE), default=50, metavar="N", help="Default: 50."
)
@click.option("--before", metavar="CURSOR", help="Go on from an earlier page.")
@json_option
@database_url_option
def command(
    tenant: Tenant | None,
    user: str | None,
    limit: int,
    before: str | None,
    as_json: bool,
    database_url: str | None,
) -> None:
    """List one tenant's conversations, last written first. Without --tenant, the default tenant's."""
    name = (tenant or DEFAULT).name
    with connected(database_url) as (settings, database):
        operations = Operations(settings, None).confined_to(name)
        with closing(operations.publisher):
            page = database.run(listing.conversations(operations, user, limit, before))
    if as_json:
        echo_json([{"tenant": name, **asdict(each)} for each in page])
        return
    if not page:
        whose = "" if user is None else f" of the user {inert(user)}"
        click.echo(f"The tenant {name} has no {'more ' if before else ''}conversations{whose}.")
        return
    rows = table("conversation", "user", "title", ">turns", ">last written (UTC)")
    for each in page:
        texts = (inert(text or "") for text in (each.id, each.user, each.title))
        rows.add_row(*texts, f"{each.last_seq:,}", f"{each.updated_at:%Y-%m-%d %H:%M:%S}")
    console().print(rows)
    if len(page) == limit:
        click.echo(f"\nFor the next page, add --before={page[-1].cursor}")
