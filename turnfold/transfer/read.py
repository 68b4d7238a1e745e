"""Reads conversations from a file in any supported format. Needs no database."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from turnfold.errors import InvalidFile
from turnfold.text.storable import storable
from turnfold.transfer.documents import DocumentReader
from turnfold.transfer.fields import Vocabulary
from turnfold.transfer.files import Progress, Source, read_sources
from turnfold.transfer.records import EXPORT, ReadOptions, broken
from turnfold.transfer.spool import Spool
from turnfold.transfer.table import find_header, read_table


@contextmanager
def open_file(
    path: Path, options: ReadOptions, progress: Progress = lambda done, total: None
) -> Iterator[Spool]:
    """The checked and ordered contents of a file, which can be iterated any number of times."""
    words = Vocabulary(options)
    name = "stdin" if str(path) == "-" else Path(path.name.removesuffix(".gz")).stem
    try:
        with closing(Spool(options, storable(name))) as spool:
            read_sources(path, options.encoding, progress, lambda source: _read(source, spool, words))
            spool.finish()
            if not spool.turns and EXPORT not in spool.formats:
                raise InvalidFile(f"{spool.source} holds no messages.")
            yield spool
    except RecursionError:
        raise InvalidFile(f"{path} holds a value that is nested too deeply to be a message.") from None
    except sqlite3.OperationalError as error:
        raise InvalidFile(
            f"{path} could not be sorted in a temporary file: {error}. "
            "Point TMPDIR at a folder with room for twice the file's unpacked size."
        ) from None


def _read(source: Source, spool: Spool, words: Vocabulary) -> None:
    """The content tells the format, since people rename files."""
    spool.source = source.name
    lines = _head(source)
    filled = [(n, line) for n, raw in enumerate(lines, 1) if (line := raw.strip().strip("\ufeff\x1a"))]
    if not filled:
        return
    start = next((n for n, line in filled if line[0] in "{[" and not _is_title(line)), len(lines) + 1)
    if header := find_header(lines[: start - 1], words):
        read_table(source, header, spool, words)
    elif start <= len(lines) and all(_is_title(line) for n, line in filled if n < start):
        DocumentReader(source, spool, words).read(start)
    else:
        raise broken(
            source.name,
            filled[0][0],
            "this is neither JSON nor a table with a known header. A table needs a header row with columns "
            "like conversation_id, role and content. For other names, use --column role=NAME "
            "--column content=NAME.",
        )


def _head(source: Source) -> list[str]:
    """The first lines, without reading all of a file that is one long line."""
    chunks, size, is_blank = [], 0, True
    for chunk in source.chunks():
        chunks.append(chunk)
        size += len(chunk)
        is_blank &= chunk.isspace()
        if size > 1 << 16 and not is_blank:
            break
    return io.StringIO("".join(chunks), newline="").readlines()


def _is_title(line: str) -> bool:
    """A remark, as opposed to the remains of a broken record."""
    if line.startswith(("#", "//")):
        return True
    return not any(char in line for char in '{}"') and (line[0] != "[" or line[1:2].isalpha())
