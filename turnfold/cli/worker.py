from typing import Any

import click

from turnfold.cli.terminal import database_url_option, redis_url_option
from turnfold.settings import Settings


@click.command("worker")
@database_url_option
@redis_url_option
@click.option("--model", metavar="NAME", help='A model, or "local" for none. Default: TURNFOLD_MODEL.')
@click.option("--concurrency", type=int, metavar="N", help="Folds at once. Default: TURNFOLD_CONCURRENCY.")
@click.option("--metrics-port", type=int, metavar="PORT", help="Serve /metrics and /health on this port.")
@click.option("--name", help="The worker's name in logs and in Flower.")
def command(name: str | None, **options: Any) -> None:
    """Run a worker in the foreground. It logs JSON lines to stderr, and stops on SIGTERM or Ctrl-C."""
    from turnfold.worker import run

    run(Settings.load(**options), name=name)
