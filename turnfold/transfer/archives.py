"""Chooses the files of conversations in a zip archive, and in the archives inside it."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO, NamedTuple
from zipfile import ZipFile, ZipInfo

from turnfold.errors import InvalidFile

MAX_DEPTH = 3  # archives, with the outermost
MAX_INNER = 100
# Packing twice multiplies the ratios, so that a few kilobytes could fill a disk.
MAX_RATIO = 200
ALWAYS_ALLOWED = 100_000_000

WORKBOOK = "this is a spreadsheet workbook. Save the sheet as CSV UTF-8 and import that."

_EXPORT = re.compile(r"conversations(-\d+)?\.jsonl?", re.IGNORECASE)
_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_UNPACK = "Unpack it and name the file to import."


def unpacked_limit(size: int) -> int:
    return max(size * MAX_RATIO, ALWAYS_ALLOWED)


def describe_limit(limit: int) -> str:
    rule = f"{MAX_RATIO} times its size, and at least {ALWAYS_ALLOWED:,}"
    return f"the limit of {limit:,} bytes ({rule}). {_UNPACK}"


class _Member(NamedTuple):
    label: str
    archive: ZipFile
    info: ZipInfo
    depth: int

    @property
    def name(self) -> str:
        return PurePosixPath(self.info.filename).name.lower()

    def open(self) -> IO[bytes]:
        try:
            return self.archive.open(self.info)
        except (RuntimeError, NotImplementedError):
            raise InvalidFile(f"{self.label} is encrypted or packed in a rare way. {_UNPACK}") from None


class Archive:
    def __init__(self, name: str, size: int, stack: ExitStack) -> None:
        self._name = name
        self._stack = stack
        self._limit = unpacked_limit(size)
        self._unpacked = self._inner = 0

    def files(self, file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
        members = self._members(self._name, file, 1)
        chosen = [member for member in members if _EXPORT.fullmatch(member.name)]
        if not chosen and len(members) != 1:
            raise InvalidFile(
                f"{self._name} holds no conversations.json, and {len(members)} other JSON or CSV files. "
                + _UNPACK
            )
        self._count([member for member in chosen or members if member.depth > 1])
        for member in chosen or members:
            with member.open() as data:
                yield member.label, data

    def _members(self, label: str, file: IO[bytes], depth: int) -> list[_Member]:
        archive = self._stack.enter_context(ZipFile(file))
        if not {"xl/workbook.xml", "content.xml"}.isdisjoint(archive.namelist()):
            raise InvalidFile(f"{label}: {WORKBOOK}")
        members = [
            _Member(f"{label}:{name if name.isprintable() else ascii(name)}", archive, info, depth)
            for name, info in sorted({info.filename: info for info in archive.infolist()}.items())
            if not PurePosixPath(name).name.startswith(".") and not name.endswith("/")
        ]
        data = [member for member in members if member.name.endswith(_DATA_SUFFIXES)]
        if any(_EXPORT.fullmatch(member.name) for member in data):
            return data  # an archive beside these is an attachment
        inner = [member for member in members if member.name.endswith(".zip")]
        # OpenAI's privacy portal puts the uploads, which may be large, in archives of their own.
        inner = [member for member in inner if "conversation" in member.name] or inner
        self._inner += len(inner)
        if inner and depth == MAX_DEPTH:
            raise InvalidFile(f"{label}: archives are nested deeper than the limit of {MAX_DEPTH}. {_UNPACK}")
        if self._inner > MAX_INNER:
            raise InvalidFile(f"{self._name} holds more archives than the limit of {MAX_INNER}. {_UNPACK}")
        self._count(inner)
        for member in inner:
            # Reading an archive seeks, and each seek in a packed file unpacks it again from its start.
            copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            with member.open() as packed:
                shutil.copyfileobj(packed, copy)
            data += self._members(member.label, copy, depth + 1)
        return data

    def _count(self, members: list[_Member]) -> None:
        """The stated sizes can be trusted, because zipfile stops reading at them."""
        self._unpacked += sum(member.info.file_size for member in members)
        if self._unpacked > self._limit:
            raise InvalidFile(
                f"the archives inside {self._name} unpack to more than {describe_limit(self._limit)}"
            )
