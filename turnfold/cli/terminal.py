"""What the commands share: connection options, and printing of text that someone else wrote."""

import re
from typing import TYPE_CHECKING

import click

from turnfold.tenants import Tenant

if TYPE_CHECKING:
    from rich.console import Console

tenant_option = click.option(
    "--tenant",
    metavar="NAME",
    callback=lambda _context, _option, name: None if name is None else Tenant(name),
    help="Work on this tenant alone.",
)
database_url_option = click.option(
    "--database-url", metavar="URL", help="Postgres to use. Default: TURNFOLD_DATABASE_URL."
)
redis_url_option = click.option(
    "--redis-url", metavar="URL", help="Redis to use. Default: TURNFOLD_REDIS_URL."
)

# Controls, bidi marks and overrides, line separators, and surrogates, which cannot be encoded.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str, *, lines: bool = False) -> str:
    """Spells out, as in a Python literal, each character that a terminal would act on.

    With `lines`, newlines and tabs stay. Brackets always stay: print through `click.echo` or
    `console()`, neither of which reads markup.
    """
    kept = "\n\t" if lines else ""
    return _ACTIVE.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def console(*, stderr: bool = False) -> "Console":
    """A rich console that reads no markup or emoji codes in strings, table cells included."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
