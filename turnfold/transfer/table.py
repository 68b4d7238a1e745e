"""A CSV or TSV dump of a messages table, as a database or a spreadsheet wrote it."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from turnfold.transfer.fields import Vocabulary, conversation_id, plain
from turnfold.transfer.files import Source
from turnfold.transfer.jsonstream import parse_json
from turnfold.transfer.native import OTHER_BODIES, are_blocks
from turnfold.transfer.records import Unreadable, broken, shown
from turnfold.transfer.rows import read_row
from turnfold.transfer.spool import Spool

_DELIMITERS = ",;\t|"
_MAX_CELL = 1 << 27
_NULLS = frozenset({"", "NULL", "null", "\\N", "None", "NaN", "nan", "N/A", "n/a", "NA", "#N/A", "<null>"})
_TEXT_FIELDS = ("content", "prompt", "response")
_NEEDED = ("conversation", "role", "time", "date", "position", *_TEXT_FIELDS)
_REMARK = re.compile(r"#.*|```\w*|\(\d+ rows?( affected)?\)|[-=+_ ]+", re.DOTALL)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_PART = re.compile(r"(input_|output_)?(text|image|file|audio)|image_url|tool_(use|result)|thinking|document")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}
_NAME_THEM = "Name the column that tells conversations apart with --column conversation=NAME, or pass --id "
_NAME_THEM += "if all rows are one conversation."


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    padded: bool  # a space follows each delimiter
    crlf: bool


def find_header(lines: list[str], words: Vocabulary) -> Header | None:
    """The first line that names the needed columns. Titles and `sep=;` may stand above it."""
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS if len(line) < 10_000 else "":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            fields = words.knows(cells)
            has_role = fields & {"role", "conversation"} or "type" in map(plain, cells)
            is_nested = "messages" in fields and fields & {"conversation", "id"}
            has_text = "content" in fields or not OTHER_BODIES.isdisjoint(map(plain, cells))
            if (has_text and has_role) or {"prompt", "response"} <= fields or is_nested:
                names = [cell.strip().lstrip("\ufeff") for cell in cells]
                padded = line.count(delimiter) == line.count(delimiter + " ")
                return Header(number, delimiter, names, padded, line.endswith(("\r\n", "\r")))
    return None


def read_table(source: Source, header: Header, spool: Spool, words: Vocabulary) -> None:
    spool.formats["CSV"] = None
    # A column of no name, such as a data frame's index, still needs a key of its own.
    names = [name or f"column {number}" for number, name in enumerate(header.names, 1)]
    names = ["type" if plain(name) in ("type", "messagetype") else name for name in names]
    names = [plain(name) if plain(name) in OTHER_BODIES else name for name in names]
    line = header.line
    try:
        fields = words.match(tuple(names))
        if "messages" in fields and not fields.keys() & {"content", "prompt"}:
            for line, cells in _rows(source, header, spool.options.escapes):
                _read_nested(_by_name(names, cells, len(names), header), fields, line, spool, words)
            return
        _check_header(names, fields, header, spool, words)
        text = {fields[field] for field in _TEXT_FIELDS if field in fields}
        needed = max(names.index(name) for f, name in fields.items() if f in _NEEDED) + 1
        only = 0 if "conversation" in fields else spool.begin(line, is_table=True)
        if only:
            spool.name(only, None, line, alone=True)
        for line, cells in _rows(source, header, spool.options.escapes):
            row = {
                name: _text(cell) if name in text else None if cell.strip() in _NULLS else cell.strip()
                for name, cell in _by_name(names, cells, needed, header).items()
            }
            number = only or spool.table(_conversation(row[fields["conversation"]]))
            for entry in read_row(row, words, spool.notes, table=True):
                spool.add(number, line, entry)
        if only and not spool.options.id and (line := spool.repeated_row_id(only) or 0):
            raise Unreadable(f"this row has the same {shown(fields['id'])} as an earlier one. {_NAME_THEM}")
    except Unreadable as cause:
        raise broken(source.name, line, cause) from None


def _by_name(names: list[str], cells: list[str], needed: int, header: Header) -> dict[str, str]:
    if len(cells) < needed or any(cell.strip() for cell in cells[len(names) :]):
        raise Unreadable(
            f"the row has {len(cells)} fields, and the header has {len(names)}. "
            f"Text that holds {header.delimiter!r} or a line break needs double quotes around it."
        )
    return dict(zip(names, cells + [""] * len(names), strict=False))


def _read_nested(
    row: dict[str, str], fields: dict[str, str], line: int, spool: Spool, words: Vocabulary
) -> None:
    """A row that is a whole conversation, with its messages as JSON in one cell."""
    messages = parse_json(row[fields["messages"]] or "[]")
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise Unreadable(f"the column {shown(fields['messages'])} must hold a JSON list of messages.")
    number = spool.begin(line)
    for message in messages:
        for entry in read_row(message, words, spool.notes):
            spool.add(number, line, entry)
    id = _conversation(row[fields.get("conversation") or fields["id"]].strip())
    spool.name(number, id, line, time=row.get(fields.get("time") or fields.get("date") or ""))


def _check_header(
    names: list[str], fields: dict[str, str], header: Header, spool: Spool, words: Vocabulary
) -> None:
    for field, name in words.chosen.items():
        if name and field not in fields:
            raise Unreadable(f"no column is called {shown(name)}. The header has {header.names!r}.")
    holds_json = plain(fields.get("content", "")) in ("message", "msg")
    if not ("role" in fields or "type" in names or "prompt" in fields or holds_json):
        raise Unreadable(f"no column of {header.names!r} holds the role. Use --column role=NAME.")
    unknown = [name for name in header.names if name and name not in fields.values()]
    if "conversation" not in fields and unknown and not spool.options.id:
        raise Unreadable(f"no column is known to hold the conversation; is it in {unknown!r}? {_NAME_THEM}")


def _rows(source: Source, header: Header, escapes: bool | None) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds data, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    lines: Iterator[str] = islice(source.lines(), header.line, None)
    if header.crlf:
        # Whatever changed the ends of the rows changed the line breaks inside cells too.
        lines = (line.rstrip("\r\n") + "\n" for line in lines)
    unquoted = escapes and header.delimiter == "\t"
    if escapes and not unquoted:
        lines = (re.sub(r'\\(["\\])', lambda m: '""' if m[1] == '"' else m[0], line) for line in lines)
    reader = csv.reader(
        lines,
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=header.padded,
        strict=True,
    )
    line = header.line + 1
    try:
        for cells in reader:
            if escapes is None and header.delimiter == "\t" and "\\N" in cells:
                raise broken(
                    source.name,
                    line,
                    "\\N suggests that the dump writes line breaks as \\n. "
                    "Pass --escapes if it does, or --no-escapes if a backslash is just a backslash.",
                )
            if _holds_data(cells, header):
                yield line, [_unescape(cell) for cell in cells] if escapes else cells
            line = header.line + reader.line_num + 1
    except csv.Error:
        raise broken(
            source.name,
            line,
            'a quoted field in this row is not closed properly. Write a quote inside text as "", '
            'or pass --escapes if the dump writes \\" or quotes nothing.',
        ) from None


def _holds_data(cells: list[str], header: Header) -> bool:
    filled = [cell for cell in (cell.strip().strip("\ufeff\x1a") for cell in cells) if cell]
    if len(filled) == 1 and _REMARK.fullmatch(filled[0]) and filled[0] == cells[0].strip():
        return False
    is_rule = all(len(cell) > 1 and not cell.strip("-") for cell in filled)
    return not is_rule and filled != [name for name in header.names if name]


def _unescape(cell: str) -> str:
    return (
        "" if cell == "\\N" else re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), cell, flags=re.DOTALL)
    )


def _text(cell: str) -> Any:
    """A cell is text, unless it is exactly a list of a provider's content parts."""
    parts = parse_json(cell) if cell.startswith("[{") else None
    if not parts or not all(isinstance(part, dict) for part in parts):
        return cell
    return parts if are_blocks(parts) or all(_PART.fullmatch(str(p.get("type"))) for p in parts) else cell


def _conversation(cell: str | None) -> str:
    if cell and _ROUNDED.fullmatch(cell):
        raise Unreadable(
            f"the conversation id {cell} has lost its last digits, as happens in a spreadsheet. "
            "Import the original dump."
        )
    return conversation_id(cell)
