"""`turnfold verify`"""

import click

from turnfold.cli.operating import (
    connected,
    counted,
    echo_json,
    json_option,
    keys_of,
    label,
    unknown_conversation,
)
from turnfold.cli.terminal import database_url_option, tenant_option
from turnfold.storage.batches import Batch, batches
from turnfold.storage.verify import Fault, verify
from turnfold.tenants import Tenant, split_key


@click.command("verify")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@tenant_option
@json_option
@database_url_option
def command(ids: tuple[str, ...], tenant: Tenant | None, as_json: bool, database_url: str | None) -> None:
    """Check the stored invariants of these conversations, or of all, and exit with 1 on a fault.

    It only reads, and is exact while writers and workers run. Without --tenant, an id is the default
    tenant's, and no id means all tenants.
    """
    conversations = turns = summaries = 0
    faults: list[Fault] = []
    with connected(database_url, ids) as (settings, database):
        named = [Batch(key, key) for key in keys_of(ids, tenant)]
        for found in verify(settings, named or batches(database, tenant=tenant)):
            if ids and not (found.conversations or found.faults):
                raise unknown_conversation(found.batch.first)
            conversations += found.conversations
            turns += found.turns
            summaries += found.summaries
            faults += found.faults
            for fault in () if as_json else found.faults:
                rows = f" ({fault.rows:,} rows)" if fault.rows > 1 else ""
                click.echo(f"{label(*split_key(fault.conversation))}: {fault.check}: {fault.detail}{rows}")

    if as_json:
        listed = [
            fault._asdict()
            | dict(zip(("tenant", "conversation"), split_key(fault.conversation), strict=True))
            for fault in faults
        ]
        echo_json({"conversations": conversations, "turns": turns, "summaries": summaries, "faults": listed})
    else:
        harmed = counted(len({fault.conversation for fault in faults}), "conversation")
        click.echo(
            f"Checked {counted(conversations, 'conversation')}, {counted(turns, 'turn')} and "
            f"{counted(summaries, 'summary')}: "
            + (f"{counted(len(faults), 'fault')} in {harmed}." if faults else "no faults.")
        )
    if faults:
        raise SystemExit(1)
