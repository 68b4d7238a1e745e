"""Finds the sentences of prose in a text, leaving out code, logs and quoted text."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from turnfold.text.calendar import MONTH_ABBREVIATIONS

LONGEST = 320  # characters; a longer sentence is divided between clauses

_BULLET = re.compile(r"(?:[-*•+]|\d{1,2}[.)])[ \t]{1,4}")
_END = re.compile(r"""[.!?…]["'”’)*]{0,2}(?=\s)|[。！？；]["”」』）]?|\](?= [A-Z])""")
_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Dra|Prof|Sr|Sra|St|Mt|Av|Nr|Mme|vs|ca|bzw|approx|e\.g|i\.e|z\.B)|(?<!\S)[A-Z])\.$"
)
_BEFORE_NUMBER = re.compile(
    rf"(?i)\b(?:no|apt|ste|ave|rd|str|ext|tel|ref|max|min|{'|'.join(MONTH_ABBREVIATIONS)})\.$"
)
_DAY_NUMBER = re.compile(r"\b(?:am|dem|den|der|zum|vom|bis|ab) \d{1,2}\.$")
_CODE = re.compile(
    r"""(?:[>#{}<$@|]|//|/\*|--\s|\"\"\"|def\s|class\s\w{1,60}[:(]|import\s[\w{*]|from\s\S{1,80}\simport\s
    |(?:const|let|var)\s\w{1,60}\s?=|return\s|(?:SELECT|INSERT|UPDATE|CREATE|FROM|WHERE)\s
    |Traceback|File\s"|at\s\S{1,200}\(|\[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:
    |\[?(?:INFO|DEBUG|WARN|WARNING|ERROR)\b
    |[\w.]{1,60}(?:Error|Exception):|[\w.\[\]'"]{1,80}\s?[+-]?=\s?\S|[\w.]{1,80}\(\S|"[^"]{1,60}":)""",
    re.VERBOSE,
)


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each sentence of prose starts and ends."""
    found = chain.from_iterable(split(text, start, end) for start, end in _paragraphs(text))
    # The limit bounds the work on a text of countless fragments, and no prose comes near it.
    return islice(found, 64 + len(text) // 12)


def is_list_item(text: str, start: int) -> bool:
    _, newline, lead = text[max(start - 16, 0) : start].rpartition("\n")
    return bool(newline and _BULLET.fullmatch(lead.lstrip()))


def split(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for mark in _END.finditer(text, start, end):
        stop = mark.end()
        if text[stop - 1] != "." or not _goes_on(text, start, stop):
            yield from _bounded(text, start, stop)
            start = stop
    yield from _bounded(text, start, end)


def _goes_on(text: str, start: int, stop: int) -> bool:
    """Whether the full stop before `stop` ends only an abbreviation or an ordinal number."""
    if stop - start > 9 and text[stop - 9 : stop - 1].isalpha():
        return False
    before, following = text[max(start, stop - 9) : stop], text[stop + 1 : stop + 2]
    if following.isdigit() and _BEFORE_NUMBER.search(before):
        return True
    if following.islower() and before.endswith((".m.", "etc.", "..", "Inc.", "Ltd.")):
        return True
    return bool((_DAY_NUMBER if before[-2:-1].isdigit() else _ABBREVIATION).search(before))


def _bounded(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        stop = end
        if end - start > LONGEST:
            low, high = start + LONGEST // 4, start + LONGEST
            stop = max(text.rfind(mark, low, high) for mark in (", ", "; ", "，")) + 1
            stop = stop or text.rfind(" ", start + 1, high) + 1 or high
        piece = text[start:stop]
        if size := len(piece.strip()):
            first = stop - len(piece.lstrip())
            yield first, first + size
        start = stop


def _paragraphs(text: str) -> Iterator[tuple[int, int]]:
    """Lines of prose. A line that was wrapped in mid-sentence stays with the next."""
    fenced, position = False, 0
    held: tuple[int, int] | None = None
    for line in text.split("\n"):
        start, position = position, position + len(line) + 1
        bare = line.strip()
        if bare.startswith(("```", "~~~")) or bare.count("```") == 1:
            fenced ^= bare.count("```") != 2
            bare = "" if not fenced or bare.startswith("~~~") else bare.partition("```")[0].rstrip()
        elif fenced:
            continue
        first = start + len(line) - len(line.lstrip())
        bullet = _BULLET.match(bare)
        if not bare or (not bullet and _is_code(line, bare)):
            if held:
                yield held
            held = None
        elif held and not bullet and bare[0].islower() and _wrapped(text, *held):
            held = (held[0], first + len(bare))
        else:
            if held:
                yield held
            held = (first + (bullet.end() if bullet else 0), first + len(bare))
    if held:
        yield held


def _wrapped(text: str, start: int, end: int) -> bool:
    last = text[end - 1]
    return (end - start >= 50 and (last.isalnum() or last == ",")) or text.endswith(
        (" not", "n't", "never"), start, end
    )


def _is_code(line: str, bare: str) -> bool:
    if line.startswith(("    ", "\t")) and bare[-1] not in ".!?。":
        return True
    return bare.endswith(("{", "}", ");", "(", "[", "],", "},")) or bool(_CODE.match(bare))
