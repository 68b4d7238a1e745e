"""Walks JSON of any size, one value at a time, and knows the line that it is on.

The standard decoder reads each value. Event parsers such as yajl lose lone surrogates and large
integers, and report no lines.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from turnfold.transfer.files import Source
from turnfold.transfer.records import Unreadable, broken, shown

# Joined files leave byte order marks between values, and DOS tools end a file with Ctrl-Z.
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1a]*")
_LOOKAHEAD = 32  # more than the longest literal or escape that the end of a chunk can split
_CUT_SHORT = "the file ends in the middle of the JSON that starts here. It may have been cut short."


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise repeated_key(key)
            seen.add(key)
    return value


def repeated_key(key: str) -> Unreadable:
    return Unreadable(f"an object has the key {shown(key)} twice. Remove one of them.")


def _no_constant(name: str) -> NoReturn:
    raise Unreadable(f"{name} is not JSON. Write null instead.")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_no_constant)


def parse_json(text: str) -> Any:
    """JSON inside a cell or a string, or None if the text is not JSON."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError, Unreadable):
        return None


class JsonStream:
    def __init__(self, source: Source) -> None:
        self._name = source.name
        self._chunks = source.chunks()
        self._text = ""
        self._at = 0
        self._line = 1
        self._counted = 0

    @property
    def line(self) -> int:
        """The line of the next value."""
        self.peek()
        return self._line_at(self._at)

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def starts(self, pattern: re.Pattern[str]) -> bool:
        """Whether the next value begins like this, within a few hundred characters."""
        self.peek()
        while len(self._text) - self._at < 256 and self._fill():
            pass
        return pattern.match(self._text, self._at) is not None

    def skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0:
            self._at = len(self._text)
            if not self._fill():
                return
        self._at = end

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                open_string = error.msg.startswith("Unterminated")
                if open_string or error.pos > len(self._text) - _LOOKAHEAD:
                    if self._fill():
                        continue
                    if open_string or error.pos >= len(self._text):
                        raise broken(self._name, self.line, _CUT_SHORT) from None
                self._fail(error.pos, error.msg)
            except Unreadable as cause:
                raise broken(self._name, self.line, cause) from None
            except (RecursionError, ValueError):
                raise broken(self._name, self.line, "a value is nested too deeply or is too long.") from None
            # A number at the end of the text may go on in the next chunk.
            if end <= len(self._text) - _LOOKAHEAD or not self._fill():
                self._at = end
                return value

    def items(self) -> Iterator[None]:
        """Stops before each item of the array that comes next. The caller reads the item."""
        return self._sequence("]")

    def keys(self) -> Iterator[str]:
        """Stops before each value of the object that comes next. The caller reads the value."""
        for _ in self._sequence("}"):
            if self.peek() != '"':
                self._fail(self._at, "Expecting property name enclosed in double quotes")
            key = self.value()
            if self.peek() != ":":
                self._fail(self._at, "Expecting ':' delimiter")
            self._at += 1
            yield key

    def _sequence(self, closer: str) -> Iterator[None]:
        start = self.line
        self._at += 1
        while (char := self.peek()) != closer:
            if not char:
                raise broken(self._name, start, _CUT_SHORT)
            yield None
            char = self.peek()
            if char == ",":
                self._at += 1
            elif char not in (closer, ""):
                self._fail(self._at, f"Expecting ',' or '{closer}' in the value from line {start}")
        self._at += 1

    def _fill(self) -> bool:
        """At least doubles the unread text, so that a large value is decoded only a few times."""
        more: list[str] = []
        wanted = len(self._text) - self._at
        for chunk in self._chunks:
            more.append(chunk)
            wanted -= len(chunk)
            if wanted < 0:
                break
        if more:
            self._line_at(self._at)
            self._text = "".join([self._text[self._at :], *more])
            self._at = self._counted = 0
        return bool(more)

    def _line_at(self, index: int) -> int:
        self._line += self._text.count("\n", self._counted, index)
        self._counted = index
        return self._line

    def _fail(self, index: int, cause: str) -> NoReturn:
        found = self._text[index : index + 1]
        if not found:
            raise broken(self._name, self._line_at(index), _CUT_SHORT) from None
        cause = cause.removesuffix(" at")
        if found in "\r\n":
            cause = "The line ends inside a string"
        elif found in "]}" and self._text[max(0, index - 200) : index].rstrip().endswith(","):
            cause = "JSON allows no comma after the last item"
        elif found in "/#":
            cause = "JSON allows no comments"
        elif found in "'“”":
            cause = "JSON needs straight double quotes"
        raise broken(self._name, self._line_at(index), f"not valid JSON. {cause}; found {found!r}.") from None
