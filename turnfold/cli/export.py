"""`turnfold export`"""

import gzip
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import click

from turnfold.cli.terminal import database_url_option, inert, tenant_option
from turnfold.errors import InvalidFile, InvalidMessage
from turnfold.messages.checks import check_id
from turnfold.settings import Settings
from turnfold.storage.transfer import Chosen, snapshot
from turnfold.tenants import DEFAULT, Tenant
from turnfold.transfer.progress import show_progress
from turnfold.transfer.write import write_export


@click.command("export")
@click.argument("file", default="-", type=click.Path(allow_dash=True, dir_okay=False, path_type=Path))
@click.option("--id", "ids", metavar="ID", multiple=True, help="Only this conversation. May be repeated.")
@click.option("--prefix", default="", help="Only conversations whose id starts with this.")
@click.option("--user", metavar="NAME", help="All that is held about this user, as one JSON object.")
@tenant_option
@database_url_option
def command(
    file: Path,
    ids: tuple[str, ...],
    prefix: str,
    user: str | None,
    tenant: Tenant | None,
    database_url: str | None,
) -> None:
    """Write conversations and policies to FILE, or to standard output, as JSON Lines.

    `turnfold import` restores them exactly, and workers fold the turns again. With no option, the file holds
    every tenant. Without --tenant, the other options name what is in the default tenant. A name that ends
    in .gz is compressed.
    """
    settings = Settings.load(database_url=database_url)
    for id in (*ids, *filter(str.strip, [prefix])):
        check_id(id, settings)
    if user is not None:
        check_id(user, settings, "user")
    chosen = Chosen(tenant or (DEFAULT if ids or prefix or user else None), ids, prefix, user)
    with snapshot(settings, chosen) as data:
        if data.missing:
            raise InvalidMessage(f"there is no conversation {data.missing[0]!r}. Nothing was written.")
        with _output(file) as out, show_progress("Exporting", "turns") as progress:
            write_export(data, chosen, out, progress)
    place = "standard output" if str(file) == "-" else inert(str(file))
    click.echo(
        f"Exported to {place}. Conversations: {data.conversations:,}. Turns: {data.turns:,}.", err=True
    )


@contextmanager
def _output(path: Path) -> Iterator[IO[bytes]]:
    try:
        if str(path) == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():
            with path.open("wb") as pipe:
                yield pipe
        else:
            with _replacing(path.resolve()) as file:
                if path.suffix != ".gz":
                    yield file
                    return
                with gzip.GzipFile("", "wb", 6, file) as packed:
                    yield cast(IO[bytes], packed)
    except BrokenPipeError:
        raise  # click ends quietly, as `export | head` expects
    except OSError as error:
        raise InvalidFile(f"{path} cannot be written: {error.strerror or error}.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """An export that fails leaves the earlier one in place. Only its owner may read the new file."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)
