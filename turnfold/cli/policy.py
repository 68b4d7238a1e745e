"""`turnfold policy`"""

import sys
from pathlib import Path

import click

from turnfold.cli.operating import connected, duration, echo_json, json_option, label, table
from turnfold.cli.policy_explain import explain
from turnfold.cli.terminal import console, database_url_option, inert, tenant_option
from turnfold.errors import InvalidFile, InvalidPolicy
from turnfold.plugins import load_plugins
from turnfold.policy.definition import PRESETS, Policy
from turnfold.policy.files import read_policies, write_policies
from turnfold.storage import policies, status
from turnfold.tenants import DEFAULT, Tenant, split_key


@click.group("policy", commands=[explain])
def command() -> None:
    """List, show and set policies, and see what one would do."""


@command.command("apply")
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path), required=False)
@click.option("--preset", type=click.Choice(list(PRESETS)), help="Store this ready policy, in place of FILE.")
@click.option("--name", help='The name to store it under, such as "default". Default: the preset\'s own.')
@click.option("--dry-run", is_flag=True, help="Check the file and show the changes, and store nothing.")
@tenant_option
@database_url_option
def apply(
    file: Path | None,
    preset: str | None,
    name: str | None,
    dry_run: bool,
    tenant: Tenant | None,
    database_url: str | None,
) -> None:
    """Store the policies in a TOML file, all or none, or a preset. "-" reads standard input.

    Each replaces the whole policy of its name: a field that is left out takes its default.
    With --tenant they are that tenant's own, and stand in front of the shared ones of the same names.
    """
    owner = tenant or DEFAULT
    if (file is None) == (preset is None):
        raise click.UsageError('give either FILE or --preset. In a file, a policy may say preset = "cached".')
    if name is not None and not preset:
        raise click.UsageError("--name needs --preset. A file names its own policies.")
    source = _read(file) if file else (b"", "")
    with connected(database_url) as (settings, database):
        load_plugins(settings.plugins)
        try:
            given = [PRESETS[preset](preset if name is None else name)] if preset else read_policies(*source)
        except (InvalidFile, InvalidPolicy) as error:
            raise type(error)(f"{error} Nothing was stored.") from None
        stored = database.run(policies.read_by_key(owner))
        if not dry_run:
            database.run(policies.store(*given, tenant=owner))
    for policy in given:
        change = _change(stored.get(owner.key(policy.name)), policy, dry_run)
        click.echo(f"{label(owner.name, policy.name)}: {change}")


def _read(file: Path) -> tuple[bytes, str]:
    name = "standard input" if str(file) == "-" else str(file)
    try:
        return sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes(), name
    except OSError as error:
        raise InvalidFile(f"{name} cannot be read: {error.strerror}.") from None


def _change(before: Policy | None, after: Policy, dry_run: bool) -> str:
    if before == after:
        return "unchanged"
    would = "would be " if dry_run else ""
    if before is None:
        return f"{would}created"
    old, new = before.to_dict(), after.to_dict()
    changes = [
        key if key in ("steps", "selection") else f"{key} {old[key]} -> {new[key]}"
        for key in new
        if old[key] != new[key]
    ]
    return f"{would}updated ({', '.join(changes)})"


@command.command("list")
@tenant_option
@json_option
@database_url_option
def list_(tenant: Tenant | None, as_json: bool, database_url: str | None) -> None:
    """List the policies, and how many conversations follow each: of all tenants, or as one sees them."""
    with connected(database_url) as (_, database):
        stored = database.run(policies.read_by_key(tenant))
        following = database.run(status.conversations_by_policy(tenant))
    if as_json:
        echo_json(
            [
                {**p.to_dict(), "tenant": split_key(key)[0], "conversations": following[key]}
                for key, p in stored.items()
            ]
        )
        return
    rows = table("policy", ">conversations", ">threshold", ">tokens", ">keep", ">quiet", "mode", "steps")
    for key, policy in stored.items():
        numbers = (following[key], policy.threshold, policy.token_threshold, policy.keep)
        steps = ", ".join(step.id for step in policy.ordered_steps) or "none"
        quiet = duration(policy.quiet_seconds) if policy.quiet_seconds else ""
        rows.add_row(
            label(*split_key(key)), *(f"{n:,}" for n in numbers), quiet, policy.selection.mode, inert(steps)
        )
    console().print(rows)


@command.command("show")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@tenant_option
@json_option
@database_url_option
def show(names: tuple[str, ...], tenant: Tenant | None, as_json: bool, database_url: str | None) -> None:
    """Print policies as TOML that `apply` takes back."""
    with connected(database_url) as (_, database):
        found = [database.run(policies.read(name, tenant or DEFAULT)) for name in dict.fromkeys(names)]
    if as_json:
        echo_json(found[0].to_dict() if len(names) == 1 else [policy.to_dict() for policy in found])
    else:
        click.echo(write_policies(found).encode(), nl=False)  # TOML is UTF-8, whatever the locale


@command.command("reset")
@click.argument("name")
@tenant_option
@database_url_option
def reset(name: str, tenant: Tenant | None, database_url: str | None) -> None:
    """Delete a tenant's own policy, so that it follows the shared one of that name again."""
    if tenant is None or tenant.is_default:
        raise click.UsageError(
            "name a tenant with --tenant. The default tenant's policies are the shared ones."
        )
    with connected(database_url) as (_, database):
        was_own = database.run(policies.reset(name, tenant))
    click.echo(f"{label(tenant.name, name)}: {'now' if was_own else 'already'} the shared policy")
