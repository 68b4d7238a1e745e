"""`turnfold prune`"""

from collections import Counter

import click

from turnfold.cli.operating import connected, counted, echo_json, json_option
from turnfold.cli.terminal import database_url_option, tenant_option
from turnfold.storage import prune
from turnfold.storage.batches import batches
from turnfold.tenants import Tenant


@click.command("prune")
@click.option(
    "--keep",
    type=click.IntRange(1, 2**31 - 1),
    default=3,
    metavar="N",
    help="Summaries to keep of each conversation; a rewind past them folds it all again. Default: 3.",
)
@click.option(
    "--idle-days",
    type=click.IntRange(1, 100_000),
    metavar="DAYS",
    help="Also delete, with all their turns, the conversations with no append for this long.",
)
@click.option("--dry-run", is_flag=True, help="Count, and delete nothing.")
@tenant_option
@json_option
@database_url_option
def command(
    keep: int,
    idle_days: int | None,
    dry_run: bool,
    tenant: Tenant | None,
    as_json: bool,
    database_url: str | None,
) -> None:
    """Delete superseded summaries, and the summaries and facts that a rebuild has replaced.

    No context changes, and no turn is deleted without --idle-days. Safe while writers and workers run.
    It spans all tenants unless you name one.
    """
    gone = Counter(summaries=0, facts=0, conversations=0, turns=0)
    with connected(database_url) as (_, database):
        before = database.run(prune.cutoff(idle_days)) if idle_days else None
        for batch in batches(database, tenant=tenant):
            if before:
                conversations, turns = database.run(prune.idle_conversations(batch, before, dry_run=dry_run))
                gone.update(conversations=conversations, turns=turns)
            summaries, facts = database.run(prune.superseded(batch, keep, before, dry_run=dry_run))
            gone.update(summaries=summaries, facts=facts)

    if as_json:
        echo_json({"dry_run": dry_run, **gone})
        return
    verb = "Would delete" if dry_run else "Deleted"
    click.echo(
        f"{verb} {counted(gone['summaries'], 'superseded summary')} and {counted(gone['facts'], 'fact')}."
    )
    if idle_days:
        click.echo(
            f"{verb} {counted(gone['conversations'], 'conversation')} idle for {counted(idle_days, 'day')}, "
            f"with {counted(gone['turns'], 'turn')}."
        )
