"""`turnfold encoder`"""

import click

from turnfold.encoders.configured import load
from turnfold.plugins import load_plugins
from turnfold.settings import Settings


@click.command("encoder")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Download the encoder that NAME or TURNFOLD_ENCODER names, and check that it runs.

    A client never downloads, so run this wherever one runs, such as in your image's build.
    """
    settings = Settings.load(encoder=name)
    load_plugins(settings.plugins)
    if not settings.encoder:
        raise click.UsageError("name an encoder, such as local, or set TURNFOLD_ENCODER.")
    encoder = load(settings.encoder, download=True)
    click.echo(f"The encoder {encoder.name} is ready. A turn's vector takes {encoder.width} bytes.")
