"""Divides a passage into quotes that stand alone: a list item keeps its lead-in, a clause its sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turnfold.text.sentences import is_list_item, spans

GAP = " … "  # between parts of a quote that do not adjoin in the turn

_LONGEST_LEAD = 200
_SENTENCE_START = 80  # characters of a divided sentence that each later clause repeats
_ENDS = tuple(".!?…。！？\"'”’)*]」』）")
_COLONS = (":", "：", ":**")
_HEADING = re.compile(r"^#{1,6} +(\S.{0,120})$", re.MULTILINE)
_TAG = re.compile(r"<(/?)([A-Za-z][\w:-]{1,40})(?: [^<>]{0,200})?>")
# Harnesses wrap the user's own words in these.
_OWN_TAG = re.compile(r"(?i)(?:user[_-]?)?(?:query|message|input|request|prompt|task)|user|human|[bip]|em")
_HEADER = re.compile(
    r"^[ \t]{0,8}(?:(?:\[[^\[\]\n]{1,200}\](?![(])[: \t]{0,3}){1,4}"
    r"|(?:chat|message|msg|sender|session|channel|thread)_\w{1,20}: .{0,200})",
    re.MULTILINE,
)
_MAIL = re.compile(
    r"(?i)(?:subject|betreff|asunto|发件人)[:：]|(?:from|von|de): .{0,80}@"
    r"|-{2,} ?(?:forwarded|original)|begin forwarded"
    r"|on .{4,120} wrote:$|(?:dear|estimad[oa]|sehr geehrter?) [^,]{1,40},$"
)
_OPENING = re.compile(r"""[“„«「『]|(?<![\w.!?,])["](?=\w)|(?<=[:,] )'(?=[A-Z])""")
_CLOSING = re.compile(r"""[”»」』]|(?<=\S)["“]|(?<=[.!?])'""")


class Quote(NamedTuple):
    text: str
    lead: str = ""  # what `text` begins with, if it is an item of a list
    inside: str = ""  # the sentence that opened a quotation or a pasted mail, if this one is within it
    follows: bool = False  # in the same line as the quote before it


def own_words(text: str) -> str:
    """Without what a program put into a user's turn: tagged blocks, and headers in brackets."""
    if "</" in text:
        text = "".join(_outside_tags(text))
    return _HEADER.sub("", text) if "[" in text or "_" in text else text


def _outside_tags(text: str) -> Iterator[str]:
    tags = list(_TAG.finditer(text))
    last_closed = {tag[2]: tag.start() for tag in tags if tag[1]}
    at, inside = 0, None
    for tag in tags:
        if inside:
            if tag[1] and tag[2] == inside:
                at, inside = tag.end(), None
        elif last_closed.get(tag[2], -1) >= tag.start():
            yield text[at : tag.start()]
            at = tag.end()
            if not tag[1] and not _OWN_TAG.fullmatch(tag[2]):
                inside = tag[2]
                yield "\n\n"
    yield text[at:]


def quotes(text: str) -> list[Quote]:
    found: list[Quote] = []
    leads: list[tuple[int, str]] = []  # with the indent of the items that each leads
    last = clause_of = quotation = mail = ""
    last_end = 0
    for start, end in spans(text):
        sentence, gap = text[start:end], text[last_end:start]
        follows = bool(found) and "\n" not in gap
        if not follows:
            clause_of = ""
            if "\n" in gap or leads:
                leads = _leads(leads, last, gap, is_list_item(text, start))
            if "\n\n" in gap:
                quotation = ""
        elif last.endswith(_ENDS) or (last.endswith("；") and "：" not in last + clause_of):
            clause_of = ""
        else:
            clause_of = clause_of or _start_of(last) + GAP
        lead = leads[-1][1] if leads else ""
        whole = f"{lead} {clause_of}{sentence}".lstrip()
        if found and lead and found[-1].text == lead:
            found.pop()  # a lead-in says nothing without its items
        if not mail and not follows and _MAIL.match(sentence):
            mail = _start_of(sentence)
        found.append(Quote(whole, lead, quotation or mail, follows))
        quotation = _still_open(quotation, sentence)
        last, last_end = sentence, end
    return list({quote.text: quote for quote in reversed(found)}.values())[::-1]


def _leads(leads: list[tuple[int, str]], last: str, gap: str, is_item: bool) -> list[tuple[int, str]]:
    """The lead-ins that hold for a new line. `last` is the sentence before it."""
    line = gap.rpartition("\n")[2]
    indent = len(line) - len(line.lstrip()) if is_item else -1
    if is_item and "#" in gap and (headings := _HEADING.findall(gap)):
        return [(indent, f"{headings[-1].strip().rstrip(':')}:")]
    is_deeper = not leads or indent > leads[-1][0]
    announces = last.endswith(_COLONS) and (is_deeper or leads[-1][0] < 0)
    if last and (announces or (is_item and is_deeper)):
        outer = [lead for lead in leads if 0 <= lead[0] < indent]
        text = f"{outer[-1][1]} {last}" if outer else last
        return [*outer[-3:], (indent, _start_of(text, _LONGEST_LEAD))]
    if not is_item:
        # Plain lines after a colon are a list until the next empty line.
        return leads if leads and leads[-1][0] < 0 and gap.count("\n") == 1 else []
    return [lead for lead in leads if lead[0] <= indent] or leads[:1]


def _start_of(text: str, size: int = _SENTENCE_START) -> str:
    return text if len(text) <= size else text[:size].rpartition(" ")[0] or text[:size]


def _still_open(quotation: str, sentence: str) -> str:
    if sentence.isascii() and '"' not in sentence and "'" not in sentence:
        return quotation
    opened = max((mark.end() for mark in _OPENING.finditer(sentence)), default=0)
    if _CLOSING.search(sentence, opened):
        return ""
    return _start_of(sentence) if opened else quotation
