import click

from turnfold.cli.terminal import database_url_option
from turnfold.errors import InvalidSettings
from turnfold.migrations import migrate
from turnfold.settings import Settings


@click.command("migrate")
@database_url_option
def command(database_url: str | None) -> None:
    """Create or upgrade the schema "turnfold". Safe to run twice, or from two places at once."""
    url = database_url or Settings.load().database_url
    if not url:
        raise InvalidSettings("No database is named. Set TURNFOLD_DATABASE_URL or pass --database-url.")
    migrate(url)
    click.echo("The database is up to date.")
