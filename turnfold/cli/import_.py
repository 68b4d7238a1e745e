"""`turnfold import`"""

import functools
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import click

from turnfold.cli.terminal import database_url_option, inert, tenant_option
from turnfold.errors import InvalidFile, TurnfoldError
from turnfold.plugins import load_plugins
from turnfold.settings import Settings
from turnfold.storage.database import Database
from turnfold.tenants import DEFAULT, Tenant
from turnfold.transfer.estimate import Estimate
from turnfold.transfer.load import Choices, Import, Tally
from turnfold.transfer.progress import show_progress
from turnfold.transfer.read import open_file
from turnfold.transfer.records import ReadOptions
from turnfold.transfer.spool import Spool


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not of the form {parameter.metavar}.")
    return dict(value.split("=", 1) for value in values)


_READ_OPTIONS = (
    click.option("--id", help="Id for messages that name no conversation. Default: the file's name."),
    click.option("--prefix", default="", help="Text to put before every conversation id."),
    click.option(
        "--column",
        "columns",
        metavar="FIELD=NAME",
        multiple=True,
        callback=_pairs,
        help="The column or key that holds a field, such as conversation=ticket_id.",
    ),
    click.option(
        "--role",
        "roles",
        metavar="WORD=ROLE",
        multiple=True,
        callback=_pairs,
        help="Such as agent=assistant.",
    ),
    click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 01/02/2024."),
    click.option(
        "--timezone", metavar="ZONE", help="The speakers' zone, for times with no offset. Default: UTC."
    ),
    click.option(
        "--order",
        type=click.Choice(["file", "time"]),
        help="Order of a conversation's messages. Default: as listed; a table by position, time and id.",
    ),
    click.option("--encoding", metavar="NAME", help="For a file that is not Unicode, such as cp1252."),
    click.option("--escapes/--no-escapes", default=None, help="Whether a table writes line breaks as \\n."),
)


def read_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say how to read a file, and passes them to the command as `options`."""

    @functools.wraps(function)
    def with_options(**given: Any) -> None:
        options = ReadOptions(**{field.name: given.pop(field.name) for field in fields(ReadOptions)})
        function(options=options, **given)

    for option in reversed(_READ_OPTIONS):
        option(with_options)
    return with_options


@click.command("import")
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check the file and estimate the model's work. Store nothing.")
@click.option("--policy", metavar="NAME", help="Policy for the conversations that the import creates.")
@click.option("--skip-conflicts", is_flag=True, help="Leave out conversations whose stored turns differ.")
@click.option(
    "--policies",
    type=click.Choice(["keep", "replace"]),
    help="For stored policies that differ from an export's.",
)
@click.option("--user", metavar="NAME", help="The user of all the file's conversations. Another is refused.")
@tenant_option
@click.option(
    "--all-tenants", is_flag=True, help="Restore each line of an export to the tenant that it names."
)
@database_url_option
@read_options
def command(
    file: Path,
    dry_run: bool,
    policy: str | None,
    skip_conflicts: bool,
    policies: Literal["keep", "replace"] | None,
    user: str | None,
    tenant: Tenant | None,
    all_tenants: bool,
    database_url: str | None,
    options: ReadOptions,
) -> None:
    """Load conversations from FILE, or from standard input if FILE is -.

    Reads JSON, JSON Lines, CSV, ShareGPT, Codex and Claude Code logs, and ChatGPT, Claude, Open WebUI and
    Turnfold exports, also as .zip or .gz. Of a conversation with branches, it takes the live one. The whole
    file is checked before anything is stored. Running it again adds only what is missing.
    """
    if all_tenants and (tenant or user is not None):
        raise click.UsageError("--all-tenants goes with neither --tenant nor --user.")
    choices = Choices(policy, policies, skip_conflicts, None if all_tenants else tenant or DEFAULT, user)
    settings = Settings.load(database_url=database_url)
    load_plugins(settings.plugins)
    estimate = Estimate() if dry_run else None
    with ExitStack() as stack:
        database = None
        if settings.database_url or not dry_run:
            database = stack.enter_context(closing(Database(settings)))
        try:
            # Comes first, so that a wrong URL shows before a large file has been read.
            run = Import(settings, database, choices)
            with show_progress("Reading", "bytes") as progress:
                spool = stack.enter_context(open_file(file, options, progress))
            _describe(spool)
            with show_progress("Checking", "turns") as progress:
                planned = run.check(spool, progress, estimate)
        except InvalidFile as error:
            raise InvalidFile(f"{error} Nothing was stored.") from None
        if estimate:
            _report("Would import", planned, planned, run)
            _report_estimate(estimate, settings)
        else:
            _store(run, spool)
            _report("Imported", run.stored, planned, run)


def _store(run: Import, spool: Spool) -> None:
    try:
        with show_progress("Storing", "turns") as progress:
            run.store(spool, progress)
    except (TurnfoldError, KeyboardInterrupt):
        stored = _count(run.stored.turns, "turn")
        click.echo(f"Stopped after storing {stored}. Run the same command again to go on.", err=True)
        raise


def _describe(spool: Spool) -> None:
    formats = ", ".join(spool.formats)
    size = f"{_count(spool.turns, 'turn')} in {_count(spool.conversations, 'conversation')}"
    click.echo(f"Read {size} ({formats}).")
    for note, times in spool.notes.items():
        click.echo(inert(f"Note: {note}: {times:,}."), err=True)


def _report(verb: str, done: Tally, planned: Tally, run: Import) -> None:
    skipped = max(done, planned, key=lambda tally: tally.conflicts)
    for conflict in skipped.first_conflicts:
        click.echo(inert(f"Skipped: {conflict}"), err=True)
    parts = [f"{verb} {_count(done.turns, 'turn')} into {_count(done.conversations, 'conversation')}."]
    if planned.known_turns:
        parts.append(f"Already stored: {_count(planned.known_turns, 'turn')}.")
    if skipped.conflicts:
        parts.append(f"Skipped: {_count(skipped.conflicts, 'conversation')}.")
    if run.new_policies:
        names = [
            policy.name if tenant.is_default else f"{policy.name} ({tenant.name})"
            for tenant, policies in run.new_policies.items()
            for policy in policies
        ]
        parts.append(f"Policies: {', '.join(names)}.")
    click.echo(inert(" ".join(parts)))


def _report_estimate(estimate: Estimate, settings: Settings) -> None:
    click.echo(
        f"Workers would then fold {_count(estimate.conversations, 'conversation')} in about "
        f"{_count(estimate.calls, 'model call')}: about {estimate.prompt_tokens:,} prompt tokens, and up to "
        f"{estimate.completion_tokens:,} completion tokens."
    )
    alone = "" if settings.database_url else " No database is set, so every turn counts as new."
    click.echo(f"Nothing was stored.{alone}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
