"""`turnfold key`"""

import re

import click

from turnfold.cli.operating import connected, echo_json, json_option, table
from turnfold.cli.terminal import console, database_url_option, inert
from turnfold.errors import InvalidMessage
from turnfold.storage import api_keys
from turnfold.storage.api_keys import ApiKey
from turnfold.tenants import DEFAULT_NAME, Tenant


@click.group("key")
def command() -> None:
    """Create, list and revoke the keys that `turnfold serve` asks for."""


@command.command("create")
@click.option(
    "--tenant", metavar="NAME", default=DEFAULT_NAME, show_default=True, help="Whose data it opens."
)
@click.option("--read-only", is_flag=True, help="It can change nothing.")
@click.option("--operator", is_flag=True, help="It also sees the pool, and may set every kind of policy.")
@click.option("--label", metavar="TEXT", help="What it is for, to know it by in the list.")
@database_url_option
def create(tenant: str, read_only: bool, operator: bool, label: str | None, database_url: str | None) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    program = api_keys.create(Tenant(tenant), label=label, read_only=read_only, operator=operator)
    with connected(database_url) as (_, database):
        click.echo(database.run(program))


@command.command("list")
@click.option("--tenant", metavar="NAME", help="Only this tenant's.")
@json_option
@database_url_option
def list_(tenant: str | None, as_json: bool, database_url: str | None) -> None:
    """List the keys, revoked ones too. A key begins with its id."""
    with connected(database_url) as (_, database):
        keys = database.run(api_keys.read_all(None if tenant is None else Tenant(tenant)))
    if as_json:
        echo_json([key._asdict() for key in keys])
    elif not keys:
        click.echo("There are no keys. `turnfold key create --tenant NAME` makes one.")
    else:
        rows = table("Id", "Tenant", "Access", "Created", "Label")
        rows.columns[0].no_wrap = True
        for key in keys:
            created = f"{key.created_at:%Y-%m-%d}"
            rows.add_row(key.id, inert(key.tenant), _access(key), created, inert(key.label or ""))
        console().print(rows)


@command.command("revoke")
@click.argument("id")
@database_url_option
def revoke(id: str, database_url: str | None) -> None:
    """Revoke a key for good. ID is its id from the list, or the whole key."""
    id = api_keys.id_in(id.strip()) or id.strip()
    with connected(database_url) as (settings, database):
        key = database.run(api_keys.revoke(id)) if re.fullmatch(r"\w+", id, re.ASCII) else None
    if key is None:
        # What was given may be a mistyped key, so it is not repeated.
        raise InvalidMessage("no key has that id; `turnfold key list` shows them. Nothing was changed.")
    click.echo(
        f"Revoked {key.id} of the tenant {inert(key.tenant)}. "
        f"Servers refuse it within {settings.key_cache_seconds:g} s."
    )


def _access(key: ApiKey) -> str:
    if key.revoked_at:
        return f"revoked {key.revoked_at:%Y-%m-%d}"
    return ("read" if key.read_only else "read, write") + (", operator" if key.operator else "")
