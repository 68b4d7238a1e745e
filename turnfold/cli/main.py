"""The `turnfold` command. Each subcommand's module is imported only when it is run."""

import importlib
from typing import Any

import click

from turnfold.cli.terminal import inert
from turnfold.errors import TurnfoldError

# The help lines live here so that `--help` imports no command, and works without any extra.
COMMANDS = {
    "demo": "Watch a conversation being folded, on embedded servers.",
    "dev": "Run Postgres, Redis, a worker, the server and Flower.",
    "migrate": "Create or upgrade the database schema.",
    "worker": "Run a worker that folds conversations.",
    "serve": "Serve the HTTP API, the proxy and the inspector.",
    "key": "Create, list and revoke keys for the server.",
    "status": "Show the backlog, failures and workers.",
    "conversations": "List conversations, by tenant and user.",
    "show": "Show one conversation's summary, facts and turns.",
    "facts": "List, add and forget facts.",
    "policy": "List, show and set policies.",
    "tenant": "List and set tenants' limits and endpoints.",
    "usage": "Show model calls and tokens by tenant.",
    "import": "Load conversations from a file.",
    "export": "Write conversations to a file.",
    "erase": "Erase a user or a tenant.",
    "verify": "Check that the stored data is consistent.",
    "rebuild": "Summarize conversations again from their turns.",
    "retry": "Retry failed folds now.",
    "prune": "Delete old data.",
    "eval": "Measure what compaction keeps of your conversations.",
    "encoder": "Download and check the encoder for recall by meaning.",
    "doctor": "Check the settings, the servers and the model.",
}
_WORKER_PACKAGES = ("alembic", "celery", "kombu", "openai", "prometheus_client", "rich")
_SERVER_PACKAGES = ("aiohttp", "fastapi", "pydantic", "starlette", "uvicorn", "yarl")
_EXTRA_OF = {**dict.fromkeys(_WORKER_PACKAGES, "worker"), "flower": "flower", "rattler": "embedded"}
_EXTRA_OF |= dict.fromkeys(_SERVER_PACKAGES, "server")
_WHOLE_EXTRA = {"demo": "embedded", "dev": "embedded", "serve": "server"}  # whichever package is missed first


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"turnfold.cli.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        name = ctx.meta["turnfold.command"]
        try:
            return super().invoke(ctx)
        except TurnfoldError as error:
            raise click.ClickException(inert(str(error), lines=True)) from error
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            if package not in _EXTRA_OF:
                raise
            extra = _WHOLE_EXTRA.get(name, _EXTRA_OF[package])
            raise click.ClickException(
                f"turnfold {name} needs {package}, which is not installed. "
                f'In a checkout of Turnfold, run: pip install ".[{extra}]"'
            ) from error

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click names the subcommand only once its module has loaded, which is what may fail.
        ctx.meta["turnfold.command"] = next((word for word in args if word in COMMANDS), "")
        return super().parse_args(ctx, args)


@click.group("turnfold", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="turnfold", message="turnfold %(version)s")
def main() -> None:
    """Background compaction for long AI conversations.

    Settings come from options, the environment (TURNFOLD_*) or a .env file.
    """
