import click

from turnfold.cli.terminal import database_url_option
from turnfold.migrations import migrate
from turnfold.settings import Settings


@click.command("migrate")
@database_url_option
def command(database_url: str | None) -> None:
    """Create or upgrade the schema "turnfold". Safe to run twice, or from two places at once."""
    migrate(Settings.load(database_url=database_url).require("database_url"))
    click.echo("The database is up to date.")
