"""Opens a file, a pipe or an archive as streams of text."""

import codecs
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

from turnfold.errors import InvalidFile
from turnfold.text.decoding import detect_encoding
from turnfold.transfer.archives import WORKBOOK, Archive, describe_limit, unpacked_limit
from turnfold.transfer.records import broken

Progress = Callable[[int, int], None]

_CHUNK = 1 << 16
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": WORKBOOK,
    b"SQLite format 3": "this is an SQLite database. Dump its messages table as CSV with a header.",
    b"PGDMP": "this is a pg_dump archive. Dump the messages table as CSV with a header.",
    b"PAR1": "this is a Parquet file. Convert it to JSON Lines.",
}


class Source:
    """One text file, which can be read from its start any number of times."""

    def __init__(self, name: str, data: IO[bytes], encoding: str | None, tick: Callable[[], None]) -> None:
        self.name = name
        self._data = data
        self._tick = tick
        head = data.read(16)
        for magic, cause in _FOREIGN.items():
            if head.startswith(magic):
                raise InvalidFile(f"{name}: {cause}")
        found = detect_encoding(head)
        self._encoding = encoding if encoding and found == "utf-8" else found

    def chunks(self) -> Iterator[str]:
        self._data.seek(0)
        decoder = codecs.getincrementaldecoder(self._encoding)()
        line = 1
        while True:
            data = self._data.read(_CHUNK)
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                line += bytes(error.object[: error.start]).decode(self._encoding, "replace").count("\n")
                raise broken(
                    self.name,
                    line,
                    f"this is not {self._encoding.removesuffix('-sig').upper()} text. Save the file as "
                    "UTF-8, or name its encoding, as in --encoding cp1252 for Excel in Western countries.",
                ) from None
            line += text.count("\n")
            self._tick()
            if text:
                yield text
            if not data:
                return

    def lines(self) -> Iterator[str]:
        """Lines with their own endings: LF, CRLF or CR."""
        held: list[str] = []
        for chunk in self.chunks():
            held.append(chunk)
            if "\n" in chunk or "\r" in chunk:
                # The last line waits, because its LF may be in the next chunk.
                *whole, last = io.StringIO("".join(held), newline="")
                yield from whole
                held = [last]
        yield from io.StringIO("".join(held), newline="")


class _BoundedGzip(gzip.GzipFile):
    """The size that a gzip file states cannot be trusted, so the bytes are counted as they come."""

    def __init__(self, name: str, file: IO[bytes], size: int) -> None:
        super().__init__(fileobj=file, mode="rb")
        self._label = name
        self._limit = unpacked_limit(size)

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self.tell() > self._limit:
            raise InvalidFile(f"{self._label} unpacks to more than {describe_limit(self._limit)}")
        return data


def read_sources(
    path: Path, encoding: str | None, progress: Progress, read: Callable[[Source], None]
) -> None:
    """Calls `read` with the file, or with each file of conversations in an archive."""
    name = "standard input" if str(path) == "-" else str(path)
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InvalidFile(f"{encoding!r} is not an encoding. Try utf-8, cp1252 or gbk.") from None
    try:
        with ExitStack() as stack:
            file = _seekable(path, stack)
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            for label, data in _members(name, file, size, stack):
                read(Source(label, data, encoding, lambda: progress(file.tell(), size)))
            progress(size, size)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError):
        raise InvalidFile(f"{name}: the archive is damaged or cut short. Download it again.") from None
    except IsADirectoryError:
        raise InvalidFile(f"{name} is a folder. Name a file in it, such as conversations.json.") from None
    except OSError as error:
        raise InvalidFile(f"{name} cannot be read: {error.strerror or error}.") from None


def _seekable(path: Path, stack: ExitStack) -> IO[bytes]:
    file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    if file.seekable():
        return file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return copy


def _members(name: str, file: IO[bytes], size: int, stack: ExitStack) -> Iterator[tuple[str, IO[bytes]]]:
    magic = file.read(4)
    file.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        yield name, cast(IO[bytes], stack.enter_context(_BoundedGzip(name, file, size)))
    elif magic in (b"PK\x03\x04", b"PK\x05\x06"):
        yield from Archive(name, size, stack).files(file)
    else:
        yield name, file
