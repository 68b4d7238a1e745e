import importlib
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from turnfold.cli.embedded import describe_summarizer, embedded_worker, stopping_on_signals
from turnfold.cli.operating import connected
from turnfold.cli.terminal import inert
from turnfold.migrations import migrate
from turnfold.settings import Settings
from turnfold.stack import Flower, Postgres, Process, Redis, Server, StackError, Worker
from turnfold.stack.accounts import write_private
from turnfold.stack.kept import choose_ports, default_folder, locked, write_env
from turnfold.storage import api_keys
from turnfold.tenants import DEFAULT

_PORT = click.IntRange(1, 65535)


@click.command("dev")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where data, passwords and logs are kept. Default: ./.turnfold",
)
@click.option("--postgres-port", type=_PORT, metavar="PORT", help="Default: the last run's, or 15432.")
@click.option("--redis-port", type=_PORT, metavar="PORT", help="Default: the last run's, or 16379.")
@click.option("--flower-port", type=_PORT, metavar="PORT", help="Default: the last run's, or 5555.")
@click.option("--server-port", type=_PORT, metavar="PORT", help="Default: the last run's, or 8400.")
def command(data_dir: Path | None, **asked: int | None) -> None:
    """Run Postgres, Redis, a worker, the server and Flower on loopback until Ctrl-C. Data is kept."""
    # Fails now, with the extra's name, and not once the servers are up.
    for package in ("flower", "aiohttp", "fastapi", "uvicorn"):
        importlib.import_module(package)
    settings = Settings.load()
    folder = (data_dir or default_folder()).absolute()
    with stopping_on_signals(), suppress(KeyboardInterrupt), locked(folder), ExitStack() as stack:
        ports = choose_ports(folder, {name.removesuffix("_port"): port for name, port in asked.items()})
        postgres = stack.enter_context(Postgres(folder / "postgres", port=ports["postgres"]))
        redis = stack.enter_context(Redis(folder / "redis", port=ports["redis"]))
        migrate(postgres.url)
        key = _kept_key(folder / "key", postgres.url)
        # In the caller's folder, as the worker is. It starts while the others do.
        server = Server(folder, postgres.url, redis.url, port=ports["server"], cwd=Path.cwd())
        stack.callback(server.stop)
        server.start(wait=False)
        # The worker first, so that Flower finds it when it looks for workers at its start.
        worker = stack.enter_context(embedded_worker(folder, postgres, redis, settings, "dev"))
        flower = stack.enter_context(Flower(folder / "flower", postgres.url, redis.url, port=ports["flower"]))
        server.wait_ready()

        connect = f"export TURNFOLD_DATABASE_URL={postgres.url}\nexport TURNFOLD_REDIS_URL={redis.url}\n"
        exports = f"{connect}export TURNFOLD_URL={server.url}\nexport TURNFOLD_KEY={key}\n"
        env_file = write_env(exports, folder, is_default=data_dir is None)
        no_upstream = "The proxy has no upstream. For one, set TURNFOLD_UPSTREAM_URL and start again."
        lines = (
            f"Summarizer: {describe_summarizer(settings)}.\n",
            f"Connect with these settings. They are also in {env_file}\n",
            connect,
            f"API, proxy and inspector: {server.url}",
            f"Key (default tenant, operator): {key}",
            *(() if settings.upstream_url else (no_upstream,)),
            f"Flower: {flower.url} (user {flower.user}, password {flower.password})",
            f"Data and logs: {folder}\n",
            "Ready. Ctrl-C stops everything. The worker's log follows.",
        )
        click.echo(inert("\n".join(lines), lines=True))
        _follow(worker, [postgres, redis, server, flower])
    click.echo("Stopped. The data is kept.")


def _kept_key(path: Path, database_url: str) -> str:
    """The last run's, unless it has been revoked."""
    with connected(database_url) as (_, database):
        key = path.read_text().strip() if path.exists() else ""
        if not database.run(api_keys.find(api_keys.hash_of(key))):
            key = database.run(api_keys.create(DEFAULT, label="turnfold dev", operator=True))
            write_private(path, key)
    return key


def _follow(worker: Worker, servers: list[Process]) -> None:
    with worker.log_path.open(errors="replace") as log:
        log.seek(0, 2)
        while True:
            click.echo(inert(log.read(), lines=True), nl=False)
            for server in servers:
                if not server.running:
                    raise StackError(
                        f"{server.title} exited with code {server.returncode}. See {server.log_path}."
                    )
            if not worker.running:
                # A stalled worker ends itself. One that cannot start again raises here.
                click.echo(f"The worker exited with code {worker.returncode}. Starting it again.")
                worker.start()
            time.sleep(0.2)
