"""What the operator's commands share: a connection, named conversations, and how figures are written."""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from turnfold.cli.terminal import inert
from turnfold.errors import InvalidMessage
from turnfold.messages.checks import check_id
from turnfold.settings import Settings
from turnfold.storage.database import Database
from turnfold.tenants import DEFAULT, DEFAULT_NAME, Tenant, split_key

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@contextmanager
def connected(database_url: str | None, ids: Sequence[str] = ()) -> Iterator[tuple[Settings, Database]]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a user's characters
    settings = Settings.load(database_url=database_url)
    for id in ids:
        check_id(id, settings)
    with closing(Database(settings)) as database:
        yield settings, database


def keys_of(ids: Sequence[str], tenant: Tenant | None) -> list[str]:
    """Each once. Without --tenant, an id is the default tenant's."""
    return [(tenant or DEFAULT).key(id) for id in dict.fromkeys(ids)]


def label(tenant: str, name: str) -> str:
    """How a conversation is named on a terminal. For a key, pass `*split_key(key)`."""
    return inert(name if tenant == DEFAULT_NAME else f"{name} (tenant {tenant})")


def unknown_conversation(key: str, outcome: str = "") -> InvalidMessage:
    tenant, id = split_key(key)
    place = "" if tenant == DEFAULT_NAME else f" in the tenant {tenant!r}"
    return InvalidMessage(
        f"there is no conversation {id!r}{place}. Check the id, --tenant and TURNFOLD_DATABASE_URL.{outcome}"
    )


def require_ids_or_all(ids: Sequence[str], everything: bool) -> None:
    if bool(ids) == everything:
        raise click.UsageError(
            "Name conversations or pass --all, not both." if ids else "Name conversations, or pass --all."
        )


def echo_json(value: Any, *, indent: int | None = 2) -> None:
    """Only ASCII is printed, so no text can act on a terminal."""
    click.echo(json.dumps(value, indent=indent, default=_plain))


def _plain(value: Any) -> Any:
    return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else list(value)


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith(("ry", "cy")) else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 0):.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def table(*columns: str, header: bool = True) -> "Table":
    """A column that begins with ">" holds numbers. Long cells wrap, so nothing is cut off."""
    from rich.table import Table

    made = Table(box=None, show_header=header, header_style="dim", padding=(0, 0, 0, 2))
    for name in columns:
        numeric = name.startswith(">")
        made.add_column(
            name.lstrip(">"), justify="right" if numeric else "left", overflow="fold", no_wrap=numeric
        )
    return made


def heading(title: str, note: str = "") -> "Text":
    from rich.text import Text

    return Text.assemble("\n", (title, "bold"), (f"  {note}" if note else "", "dim"))
