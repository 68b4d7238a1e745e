"""Divides a passage into quotes that stand alone: a list item keeps its lead-in, a clause its sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turnfold.memory.values import AMOUNT
from turnfold.memory.words import WordList, plain_words
from turnfold.text.sentences import is_list_item, spans

GAP = " … "  # between parts of a quote that do not adjoin in the turn

_LONGEST_LEAD = 200
_SPACED = -2  # in place of an indent: plain lines, of which the first came after an empty one
_SENTENCE_START = 80  # characters of a divided sentence that each later clause repeats
_ENDS = tuple(".!?…。！？\"'”’)*]」』）")
_COLONS = (":", "：", ":**")
_HEADING = re.compile(r"^#{1,6} +(\S.{0,120})$", re.MULTILINE)
_TAG = re.compile(r"<(/?)([A-Za-z][\w:-]{1,40})(?: [^<>]{0,200})?>")
# Harnesses, or users themselves, wrap the user's own words in these.
_OWN_TAG = re.compile(
    r"(?i)(?:user[_-]?)?(?:query|message|input|request|prompt|task|instructions?|rules?|preferences?|constraints?)"
    r"|user|human|important|note|about[_-]?me|[bipu]|em|strong"
)
_HEADER = re.compile(
    r"^[ \t]{0,8}(?:(?:[\[【][^\[\]【】\n]{1,200}[\]】](?![(])[: \t]{0,3}){1,4}"
    r"|(?:chat|message|msg|sender|session|channel|thread)_\w{1,20}: .{0,200})",
    re.MULTILINE,
)
_MAIL = re.compile(
    r"(?i)发件人[:：]|(?:from|von|de): .{0,80}@"
    r"|-{2,} ?(?:forwarded|original)|begin forwarded"
    r"|on .{4,120} wrote:$"
)
# A turn that opens with one of these may be the user's own letter.
_LETTER = re.compile(r"(?i)(?:subject|betreff|asunto):|(?:dear|estimad[oa]|sehr geehrter?) [^,]{1,40},$")
_NEGATIONS, _LISTING = WordList("negations", "stopping"), WordList("listing")
_OWN_OR_NEGATED, _GREETINGS = (
    WordList("negations", "stopping", "first_person", "owners"),
    WordList("greetings"),
)
_IDENTIFIER = re.compile(r"\d{4}|\d{3}[\]】]")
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
    return (
        _HEADER.sub(lambda header: header[0] * _is_the_users(header[0]), text)
        if "[" in text or "_" in text or "【" in text
        else text
    )


def _is_the_users(header: str) -> bool:
    """True of "[Never do this]" and "[I am diabetic]". A program's header has an identifier in it."""
    if _IDENTIFIER.search(header) and not AMOUNT.search(header):
        return False
    return "【" in header or _OWN_OR_NEGATED.is_in(header, plain_words(header))  # 【】 is mostly for emphasis


def _announces_a_list(sentence: str) -> bool:
    """True of "Do not do any of these." and of "Steer clear of the following."."""
    if not _refers_to_a_list(sentence):
        return False
    return _is_negated(sentence) or _LISTING.is_in("", plain_words(sentence)[-1:])


def _is_salutation(line: str) -> bool:
    return line.endswith((",", "，")) and len(line) <= 30 and _GREETINGS.opens(line, plain_words(line))


def _is_negated(text: str) -> bool:
    return _NEGATIONS.is_in(text, plain_words(text))


def _refers_to_a_list(sentence: str) -> bool:
    return len(sentence) <= _LONGEST_LEAD and _LISTING.is_in(sentence, plain_words(sentence))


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
    last_end = items = 0
    is_letter = is_item = False
    for start, end in spans(text):
        sentence, gap = text[start:end], text[last_end:start]
        follows = bool(found) and "\n" not in gap
        if not follows:
            clause_of = ""
            is_item = is_list_item(text, start) if found else is_list_item(f"\n{gap[-8:]}", len(gap[-8:]) + 1)
            if "\n" in gap or leads:
                leads = _leads(leads, last, gap, is_item=is_item, is_fragment=sentence[0].islower())
            if items and not is_item and _refers_to_a_list(sentence) and _is_negated(sentence):
                found[-items:] = (
                    each._replace(text=f"{each.text}{GAP}{sentence}") for each in found[-items:]
                )
            items = items if is_item else 0
            if "\n\n" in gap:
                quotation = ""
        elif (last.endswith(_ENDS) and not _is_label(last)) or (
            last.endswith("；") and "：" not in last + clause_of
        ):
            clause_of = ""
        else:
            clause_of = clause_of or _start_of(last) + GAP
        lead = leads[-1][1] if leads else ""
        whole = f"{lead} {clause_of}{sentence}".lstrip()
        if found and lead and found[-1].text == lead:
            found.pop()  # a lead-in says nothing without its items
            items = max(items - 1, 0)
        if not mail and not follows:
            is_letter = is_letter or (not found and bool(_LETTER.match(sentence)))
            is_pasted = bool(found) and "\n" in gap and _is_salutation(sentence)
            if _MAIL.match(sentence) or (not is_letter and (is_pasted or _LETTER.match(sentence))):
                mail = _start_of(sentence)
        items += is_item
        found.append(Quote(whole, lead, quotation or mail, follows))
        quotation = _still_open(quotation, sentence)
        last, last_end = sentence, end
    return list({quote.text: quote for quote in reversed(found)}.values())[::-1]


def _is_label(sentence: str) -> bool:
    return sentence.startswith("[") and sentence.endswith("]")


def _leads(
    leads: list[tuple[int, str]], last: str, gap: str, *, is_item: bool, is_fragment: bool
) -> list[tuple[int, str]]:
    """The lead-ins that hold for a new line. `last` is the sentence before it."""
    line = gap.rpartition("\n")[2]
    indent = len(line) - len(line.lstrip()) if is_item else -1
    if is_item and "#" in gap and (headings := _HEADING.findall(gap)):
        return [(indent, f"{headings[-1].strip().rstrip(':')}:")]
    is_deeper = not leads or indent > max(leads[-1][0], -1)
    opens = last.endswith(_COLONS) or _is_label(last) or (not leads and _announces_a_list(last))
    announces = opens and (is_deeper or leads[-1][0] < 0)
    if last and (announces or (is_item and is_deeper)):
        outer = [lead for lead in leads if 0 <= lead[0] < indent]
        text = f"{outer[-1][1]} {last}" if outer else last
        return [
            *outer[-3:],
            (indent if is_item or gap.count("\n") < 2 else _SPACED, _start_of(text, _LONGEST_LEAD)),
        ]
    if not is_item:
        if not leads or leads[-1][0] >= 0:
            return []
        # Plain lines are a list until the next empty line. A ban's may stand in paragraphs of their own.
        is_spaced = is_fragment or (leads[-1][0] == _SPACED and _is_negated(leads[-1][1]))
        return leads if gap.count("\n") == 1 or is_spaced else []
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


def plain_quotes(text: str) -> Iterator[str]:
    """The quotes of a reply, which no judge reads."""
    for quote in quotes(text):
        yield f"{quote.inside}{GAP}{quote.text}" if quote.inside not in quote.text else quote.text
