"""`turnfold serve`"""

import click

from turnfold.async_client import AsyncTurnfold
from turnfold.cli.terminal import database_url_option, redis_url_option
from turnfold.server.app import create_app
from turnfold.server.running import listen, serve


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8400, show_default=True, help="0 picks one.")
@database_url_option
@redis_url_option
def command(host: str, port: int, database_url: str | None, redis_url: str | None) -> None:
    """Serve the HTTP API, the proxy and the inspector. `turnfold key create` makes a key for them."""
    client = AsyncTurnfold(database_url, redis_url)
    app = create_app(client)
    with listen(host, port) as listener:
        serve(app, listener, client.settings)
