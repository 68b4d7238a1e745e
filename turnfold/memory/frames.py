"""Recognizes words that make what stands near them someone else's, or made up."""

import re
from dataclasses import replace

from turnfold.memory.quotes import GAP, Quote
from turnfold.memory.statements import (
    LIKELY,
    MINOR,
    OWN,
    POSSIBLE,
    SURELY,
    Statement,
    judge,
    names_a_code,
)
from turnfold.memory.words import WordList

_COLON = re.compile(r": |：")
_SUPPOSING, _IDIOMS, _NEGATIONS = WordList("supposing"), WordList("idioms"), WordList("negations", "banning")
_REWORKING, _SAYING, _BACK = WordList("reworking"), WordList("saying"), WordList("pointing_back")


def frame_in(quote: Quote, statement: Statement, leads: dict[str, Statement]) -> str:
    """The words that announce someone else's text or a supposition, if the quote has any."""
    head = quote.lead
    if not head and (colon := _COLON.search(quote.text, 4, len(quote.text) - 2)):
        head = quote.text[: colon.end()].rstrip()
    if head and _is_frame(leads.get(head) or judge(head)):
        return head
    return statement.text if _is_frame(statement) else ""


def _is_frame(statement: Statement) -> bool:
    if _SUPPOSING.is_in(statement.text[:4], statement.words[:2]):
        if statement.text.endswith((":", "：")):
            return True
        if _IDIOMS.is_in("", statement.words[1:4]):
            return False
        if len(statement.terms) >= 2 and statement.verdict.kind != "chat":
            return not OWN.opens(statement.text, statement.words)
    # A label such as "Note:" looks a little like one.
    is_wordy = len(statement.terms) >= 2 and not statement.has(_NEGATIONS)
    return statement.odds("frame") > (LIKELY if is_wordy else SURELY) and not statement.weight


def framed(statement: Statement, frame: str) -> Statement:
    """A pasted booking code is still needed, and a frame may be misjudged, which health cannot risk."""
    matters = statement.may_be_about_health or names_a_code(statement.said, statement.words)
    text = f"{frame}{GAP}{statement.text}" if frame else statement.text
    return replace(statement, text=text, weight=MINOR * matters, framed=True)


def is_left_open(frame: Statement) -> bool:
    """False of "Translate 'cat' into French", which holds what it announces."""
    return not any(mark in frame.text for mark in ('"', "“", " '", "「", "?", "？"))


def reworks_the_rest(last: Statement) -> bool:
    """True of "How do I say that in French?" and "Translate the above."."""
    if len(last.terms) > 4 or not last.has(_BACK) or ":" in last.text or not last.text.isprintable():
        return False
    return last.has(_REWORKING) or (last.has(_SAYING) and last.words[0] in ("how", "como", "wie"))


def among_pasted(judged: list[Statement]) -> list[Statement]:
    pasted = sum(statement.odds("foreign") for statement in judged) / len(judged)
    if pasted < POSSIBLE:
        return judged
    # People put their own words before or after what they paste.
    middle = [
        replace(each, weight=min(each.weight, MINOR * each.is_exact), framed=True) for each in judged[1:-1]
    ]
    return [judged[0], *middle, judged[-1]]
