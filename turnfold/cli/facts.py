"""`turnfold facts`"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict

import click
from rich.table import Table
from rich.text import Text

from turnfold.cli.operating import connected, echo_json, json_option, table, unknown_conversation
from turnfold.cli.terminal import console, database_url_option, inert, redis_url_option, tenant_option
from turnfold.client import Turnfold
from turnfold.operations.corrections import KnownFact
from turnfold.tenants import Tenant


@click.group("facts")
def command() -> None:
    """List what is remembered, add a fact, or have one forgotten."""


@command.command("list")
@click.argument("id", required=False)
@click.option("--user", metavar="NAME", help="List those of all this user's conversations.")
@tenant_option
@json_option
@database_url_option
def list_(
    id: str | None, user: str | None, tenant: Tenant | None, as_json: bool, database_url: str | None
) -> None:
    """List a conversation's facts, with their ids, and why any is not in the context."""
    if (id is None) == (user is None):
        raise click.UsageError("Name a conversation or pass --user, one of the two.")
    with client_for(tenant, database_url) as client:
        facts = client.facts(id, user=user)
        if id is not None and not facts and not client.history(id, limit=1):
            raise unknown_conversation(id)
    if as_json:
        echo_json([asdict(fact) for fact in facts])
        return
    if not facts:
        click.echo("No facts.")
    for fact in facts:
        # No table, which would wrap an id that is there to be copied.
        where = f"{fact.conversation}, " if user else ""
        place = f"{'added after ' if fact.kind == 'added' else ''}turn {fact.seq}"
        label = Text(inert(f"{fact.id}  {where}{place}, {fact.speaker}"), "dim")
        console().print(label, Text("  ") + marked(fact), sep="\n", soft_wrap=True)


@command.command("add")
@click.argument("id")
@click.argument("text")
@tenant_option
@json_option
@database_url_option
def add(id: str, text: str, tenant: Tenant | None, as_json: bool, database_url: str | None) -> None:
    """Add a fact to a conversation, and print its id."""
    with client_for(tenant, database_url) as client:
        fact = client.remember(id, text)
    if as_json:
        echo_json(asdict(fact))
    else:
        click.echo(fact.id)


@command.command("forget")
@click.argument("fact_id")
@tenant_option
@database_url_option
@redis_url_option
def forget(fact_id: str, tenant: Tenant | None, database_url: str | None, redis_url: str | None) -> None:
    """Withdraw a fact for good. Its turn stays in the history."""
    with client_for(tenant, database_url, redis_url) as client:
        client.forget(fact_id)
    click.echo("The fact is forgotten. Its turn is still stored.")


@contextmanager
def client_for(
    tenant: Tenant | None, database_url: str | None, redis_url: str | None = None
) -> Iterator[Turnfold]:
    with (
        connected(database_url) as (settings, _),
        closing(Turnfold(settings.database_url, redis_url)) as client,
    ):
        yield client.tenant(tenant.name) if tenant else client


def marked(fact: KnownFact) -> Text:
    text = Text(inert(fact.text), "" if fact.in_context else "dim")
    if fact.reason:
        text.append(f" (not in the context: {fact.reason})", "yellow")
    elif fact.withdrawn_in:
        text.append(f" (withdrawn in turn {fact.withdrawn_in}; it leaves at the next fold)", "yellow")
    elif fact.replaced_by:
        text.append(f" (replaced by turn {fact.replaced_by})", "yellow")
    return text


def fact_table(facts: Sequence[KnownFact]) -> Table:
    rows = table(">turn", "date", "speaker", "kind", "fact")
    for fact in facts:
        rows.add_row(str(fact.seq), fact.date or "", inert(fact.speaker), inert(fact.kind), marked(fact))
    return rows
