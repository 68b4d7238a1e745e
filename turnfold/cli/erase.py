"""`turnfold erase`"""

from collections.abc import Callable
from functools import partial
from itertools import count

import click

from turnfold.cli.operating import connected, counted
from turnfold.cli.terminal import database_url_option, inert, tenant_option
from turnfold.errors import TurnfoldError
from turnfold.messages.checks import check_id
from turnfold.storage import erasure, transfer
from turnfold.storage.database import Database
from turnfold.storage.statement import Program
from turnfold.storage.transfer import Chosen
from turnfold.tenants import DEFAULT, Tenant
from turnfold.transfer.progress import show_progress

_yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Count, and erase nothing.")


@click.group("erase")
def command() -> None:
    """Erase a user or a tenant for good. If it is cut short, run it again."""


@command.command("user")
@click.argument("name")
@tenant_option
@_yes_option
@_dry_run_option
@database_url_option
def erase_user(name: str, tenant: Tenant | None, yes: bool, dry_run: bool, database_url: str | None) -> None:
    """Erase a user's conversations, with all that was derived from them.

    Without --tenant, the user is the default tenant's.
    """
    tenant = tenant or DEFAULT
    with connected(database_url) as (settings, database):
        key = tenant.key(check_id(name, settings, "user"))
        whose = f"the user {name!r} in the tenant {tenant.name!r}"
        _erase(database, Chosen(tenant, user=name), partial(erasure.erase_user, key), whose, yes, dry_run)


@command.command("tenant")
@click.argument("name")
@_yes_option
@_dry_run_option
@database_url_option
def erase_tenant(name: str, yes: bool, dry_run: bool, database_url: str | None) -> None:
    """Erase a tenant's conversations, policies, limits and API keys. Usage and shared policies stay."""
    tenant = Tenant(name)
    whose = f"the tenant {name!r}, with its {'' if tenant.is_default else 'policies, '}limits and API keys"
    with connected(database_url) as (_, database):
        _erase(database, Chosen(tenant), partial(erasure.erase_tenant, tenant), whose, yes, dry_run)


def _erase(
    database: Database,
    chosen: Chosen,
    erase: Callable[[erasure.OnErased], Program[int]],
    whose: str,
    yes: bool,
    dry_run: bool,
) -> None:
    conversations, turns = database.run(transfer.size_of(chosen))
    what = inert(f"{counted(conversations, 'conversation')} and {counted(turns, 'turn')} of {whose}")
    if dry_run:
        click.echo(f"Would erase {what}.")
        return
    if not yes:
        click.confirm(f"Erase {what}? This cannot be undone.", abort=True, err=True)
    done = count(1)
    try:
        with show_progress("Erasing", "conversations") as progress:
            erased = database.run(erase(lambda _: progress(number := next(done), max(number, conversations))))
    except (TurnfoldError, KeyboardInterrupt):
        click.echo("Stopped before the end. Run the same command again to go on.", err=True)
        raise
    click.echo(inert(f"Erased {counted(erased, 'conversation')} of {whose}."))
