"""`turnfold retry`"""

import click

from turnfold.cli.operating import (
    connected,
    counted,
    keys_of,
    label,
    require_ids_or_all,
    unknown_conversation,
)
from turnfold.cli.terminal import database_url_option, tenant_option
from turnfold.storage import endpoints, requeue, status
from turnfold.tenants import Tenant, split_key


@click.command("retry")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every conversation that is parked or backing off.")
@tenant_option
@database_url_option
def command(ids: tuple[str, ...], everything: bool, tenant: Tenant | None, database_url: str | None) -> None:
    """Retry conversations that are parked or backing off, at the next sweep.

    This also ends an endpoint's pause after a wrong key, an unknown model or an empty account.
    Without --tenant, an id is the default tenant's, and --all spans all tenants.
    """
    require_ids_or_all(ids, everything)
    with connected(database_url, ids) as (_, database):
        named = keys_of(ids, tenant)
        if missing := database.run(requeue.missing(named)):
            raise unknown_conversation(missing[0], " Nothing was changed.")
        database.run(endpoints.end_setup_pauses())
        retried = database.run(requeue.retry(named or database.run(requeue.failing(tenant))))
        for id in named:
            if id not in retried:
                click.echo(f"{label(*split_key(id))} has no failed fold.")
        click.echo(f"Retrying {counted(len(retried), 'conversation')}.")
        if retried and not database.run(status.workers()):
            click.echo("No worker is running: start `turnfold worker`.")
