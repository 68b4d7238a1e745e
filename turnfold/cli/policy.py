"""`turnfold policy`"""

import sys
from pathlib import Path

import click

from turnfold.cli.operating import connected, echo_json, json_option, table
from turnfold.cli.policy_explain import explain
from turnfold.cli.terminal import console, database_url_option, inert
from turnfold.errors import InvalidFile, InvalidPolicy
from turnfold.plugins import load_plugins
from turnfold.policy.definition import Policy
from turnfold.policy.files import read_policies, write_policies
from turnfold.storage import policies, status


@click.group("policy", commands=[explain])
def command() -> None:
    """List, show and set policies, and see what one would do."""


@command.command("apply")
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check the file and show the changes, and store nothing.")
@database_url_option
def apply(file: Path, dry_run: bool, database_url: str | None) -> None:
    """Store the policies in a TOML file, all or none. "-" reads standard input.

    Each replaces the whole policy of its name: a field that is left out takes its default.
    """
    name = "standard input" if str(file) == "-" else str(file)
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    except OSError as error:
        raise InvalidFile(f"{name} cannot be read: {error.strerror}.") from None
    with connected(database_url) as (settings, database):
        load_plugins(settings.plugins)
        try:
            given = read_policies(data, name)
        except (InvalidFile, InvalidPolicy) as error:
            raise type(error)(f"{error} Nothing was stored.") from None
        stored = database.run(policies.read_all())
        if not dry_run:
            database.run(policies.store(*given))
    for policy in given:
        click.echo(f"{inert(policy.name)}: {_change(stored.get(policy.name), policy, dry_run)}")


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
@json_option
@database_url_option
def list_(as_json: bool, database_url: str | None) -> None:
    """List the policies, and how many conversations follow each."""
    with connected(database_url) as (_, database):
        stored = database.run(policies.read_all())
        following = database.run(status.conversations_by_policy())
    if as_json:
        echo_json([{**p.to_dict(), "conversations": following.get(p.name, 0)} for p in stored.values()])
        return
    rows = table("policy", ">conversations", ">threshold", ">tokens", ">keep", "mode", "steps")
    for policy in stored.values():
        numbers = (following.get(policy.name, 0), policy.threshold, policy.token_threshold, policy.keep)
        steps = ", ".join(step.id for step in policy.ordered_steps) or "none"
        rows.add_row(inert(policy.name), *(f"{n:,}" for n in numbers), policy.selection.mode, inert(steps))
    console().print(rows)


@command.command("show")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@json_option
@database_url_option
def show(names: tuple[str, ...], as_json: bool, database_url: str | None) -> None:
    """Print policies as TOML that `apply` takes back."""
    with connected(database_url) as (_, database):
        found = [database.run(policies.read(name)) for name in dict.fromkeys(names)]
    if as_json:
        echo_json(found[0].to_dict() if len(names) == 1 else [policy.to_dict() for policy in found])
    else:
        click.echo(write_policies(found).encode(), nl=False)  # TOML is UTF-8, whatever the locale
