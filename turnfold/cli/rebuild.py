"""`turnfold rebuild`"""

import click

from turnfold.cli.operating import connected, counted, require_ids_or_all, unknown_conversation
from turnfold.cli.terminal import database_url_option, inert
from turnfold.storage import requeue, status


@click.command("rebuild")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every conversation that has a summary.")
@click.option("--dry-run", is_flag=True, help="Count the turns and tokens to be folded, and change nothing.")
@database_url_option
def command(ids: tuple[str, ...], everything: bool, dry_run: bool, database_url: str | None) -> None:
    """Fold conversations again from their turns, as after a change of model or prompt.

    Workers do it in the background. Readers keep the old summary until the new one has caught up.
    """
    require_ids_or_all(ids, everything)
    with connected(database_url, ids) as (_, database):
        if missing := database.run(requeue.missing(ids)):
            raise unknown_conversation(missing[0], " Nothing was changed.")
        named = list(dict.fromkeys(ids))
        if dry_run:
            conversations, turns, tokens = database.run(requeue.folded_so_far(named or None))
            click.echo(
                f"Would rebuild {counted(conversations, 'conversation')}: "
                f"about {counted(turns, 'turn')} and {counted(tokens, 'token')} would be folded again."
            )
            return
        started = database.run(requeue.rebuild(named or database.run(requeue.summarized())))
        for id in named:
            if id not in started:
                click.echo(f"{inert(id)} has no summary to rebuild.")
        click.echo(f"Rebuilding {counted(len(started), 'conversation')}.")
        workers = database.run(status.workers())
        if started and workers:
            click.echo(
                "`turnfold status` shows the progress; `turnfold prune` then removes the old summaries."
            )
        elif started:
            click.echo("No worker is running: start `turnfold worker`.")
