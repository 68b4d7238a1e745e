"""`turnfold rebuild`"""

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
from turnfold.storage import requeue, status
from turnfold.storage.batches import Batch, batches
from turnfold.storage.verify import verify
from turnfold.tenants import Tenant, split_key


@click.command("rebuild")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every conversation that has a summary.")
@click.option("--faulty", is_flag=True, help="Every conversation in which `turnfold verify` finds a fault.")
@click.option("--index", "index_only", is_flag=True, help="Only the recall index, which needs no model.")
@click.option("--dry-run", is_flag=True, help="Count the turns and tokens to be folded, and change nothing.")
@tenant_option
@database_url_option
def command(
    ids: tuple[str, ...],
    everything: bool,
    faulty: bool,
    index_only: bool,
    dry_run: bool,
    tenant: Tenant | None,
    database_url: str | None,
) -> None:
    """Derive summaries, facts, the index and the counters from the turns again.

    Workers do it in the background. Readers keep what they have until the new has caught up.
    Without --tenant, an id is the default tenant's, and --all and --faulty span all tenants.
    """
    require_ids_or_all(ids, everything or (faulty and not ids))
    with connected(database_url, ids) as (settings, database):
        named = keys_of(ids, tenant)
        if missing := database.run(requeue.missing(named)):
            raise unknown_conversation(missing[0], " Nothing was changed.")
        checked = list(verify(settings, [Batch(id, id) for id in named] or batches(database, tenant=tenant)))
        faults = [fault for found in checked for fault in found.faults if fault.check != "orphans"]
        chosen = named or database.run(requeue.summarized(tenant))
        if faulty:
            named = chosen = list(dict.fromkeys(fault.conversation for fault in faults))
        if dry_run and index_only:
            click.echo(f"Would rebuild the index of {counted(len(chosen), 'conversation')}.")
            return
        if dry_run:
            conversations, turns, tokens = database.run(requeue.folded_so_far(chosen))
            click.echo(
                f"Would rebuild {counted(conversations, 'conversation')}: "
                f"about {counted(turns, 'turn')} and {counted(tokens, 'token')} would be folded again."
            )
            return
        database.run(requeue.erase_remains(checked))
        for id in {fault.conversation for fault in faults if fault.check == "counters" and not index_only}:
            database.run(requeue.recount(id))
        started = set() if index_only else database.run(requeue.rebuild(chosen))
        damaged = {fault.conversation for fault in faults}
        reindexed = database.run(
            requeue.reindex([id for id in chosen if index_only or id in started or id in damaged])
        )
        for id in named:
            if id not in reindexed:
                click.echo(f"{label(*split_key(id))} has no summary to rebuild.")
        click.echo(
            f"Rebuilding {'the index of ' if index_only else ''}{counted(len(reindexed), 'conversation')}."
        )
        workers = database.run(status.workers())
        if started and workers:
            click.echo(
                "`turnfold status` shows the progress; `turnfold prune` then removes the old summaries."
            )
        elif reindexed and not workers:
            click.echo("No worker is running: start `turnfold worker`.")
