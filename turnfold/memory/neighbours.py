"""What a user's turn states: each quote, with the neighbour, question or frame that it needs."""

import re
from dataclasses import replace

from turnfold.memory.features import turn_features
from turnfold.memory.frames import among_pasted, frame_in, framed, is_left_open, reworks_the_rest
from turnfold.memory.quotes import GAP, own_words, quotes
from turnfold.memory.statements import (
    MINOR,
    OWN,
    POSSIBLE,
    STANDING,
    Statement,
    as_answer,
    judge,
)
from turnfold.memory.words import WordList
from turnfold.text.sentences import LONGEST

_LONG_TURN = 5  # quotes; in such a turn, pasted text makes its neighbours suspect
_QUESTION_CLAUSE = re.compile(
    r"(?i)(?:[,;]| [-–—]) (?:so |and |but )?"
    r"(?:can|could|would|will|what|how|which|where|any|do|does|is|should)\b"
    r"|，(?=[^，]{0,60}？)|, (?=¿)"
)
_POINTERS, _RETRACTIONS, _NEGATIONS = WordList("pointers"), WordList("retractions"), WordList("negations")
_ANSWER_FORM, _ONLY, _FOR_GOOD = WordList("answer_form"), WordList("only", "limiting"), WordList("standing")
_BANS = WordList("negations", "banning")
_TASK_SLOTS, _ARTICLES = WordList("task_slots"), WordList("articles")


def statements(text: str, question: str = "", open_frame: str = "") -> tuple[list[Statement], str]:
    """Also returns a frame that the turn leaves open for the next. `question` is what it may answer."""
    quoted = quotes(own_words(text))
    settings = turn_features([quote.text for quote in quoted])
    judged = list(map(_without_question, (quote.text for quote in quoted), settings))
    if question and quoted and (answer := as_answer(question, judged)):
        judged[0] = answer
    leads = {lead: judge(lead) for lead in {quote.lead for quote in quoted} if lead}
    on_health = {
        quote.lead: each
        for quote, each in zip(quoted, judged, strict=True)
        if quote.lead and each.verdict.kind == "health"
    }
    judged = [
        _under(on_health.get(quote.lead) or leads.get(quote.lead), each)
        for quote, each in zip(quoted, judged, strict=True)
    ]
    if len(judged) >= _LONG_TURN:
        judged = among_pasted(judged)
    if len(judged) > 1:
        judged = _for_one_answer(judged)
        if reworks_the_rest(judged[-1]):
            judged[:-1] = (framed(each, judged[-1].text) for each in judged[:-1])
    found: list[Statement] = []
    frame = preamble = ""
    for quote, statement in zip(quoted, judged, strict=True):
        if outer := quote.inside or frame:
            statement = framed(statement, outer if not quote.text.startswith(outer) else "")
        elif frame := frame_in(quote, statement, leads):
            is_whole = frame == statement.text
            statement = replace(statement, weight=0, framed=True) if is_whole else framed(statement, "")
        elif open_frame:
            statement = replace(statement, text=f"{open_frame}{GAP}{statement.text}", framed=True)
        elif found and quote.follows and not quote.lead:
            statement = _with_previous(statement, found)
        found.append(replace(statement, preamble=preamble) if preamble else statement)
        if not preamble and len(statement.terms) >= 2:
            preamble = statement.said
    return found, frame if found and found[-1].text == frame and is_left_open(found[-1]) else ""


def _without_question(text: str, setting: list[str]) -> Statement:
    """Of "my budget is $900, what can I get?" only the first clause is a fact."""
    if text[-1] in "?？" and (clause := _QUESTION_CLAUSE.search(text, 1)):
        lead = judge(text[: clause.start()], setting)
        if lead.weight > MINOR and len(lead.words) > 2 and lead.terms and lead.odds("frame") < POSSIBLE:
            return lead
    return judge(text, setting)


def _under(lead: Statement | None, item: Statement) -> Statement:
    """Whatever stands under "I am allergic to:" is an allergy, and so is what is listed beside one."""
    if lead and lead.verdict.kind in STANDING and lead.weight > item.weight:
        return replace(item, verdict=lead.verdict, weight=lead.weight)
    if lead and not item.weight and lead.has(_BANS) and (lead.has(OWN) or item.is_exact):
        return replace(item, verdict=item.verdict._replace(kind="rule"), weight=MINOR)
    return item


def _for_one_answer(judged: list[Statement]) -> list[Statement]:
    """What follows "Reply with one word only." is about that reply too, unless it says otherwise."""
    found: list[Statement] = []
    is_about_the_reply = False
    for each in judged:
        if is_about_the_reply and each.verdict.kind == "rule" and not each.has(_FOR_GOOD):
            each = replace(each, weight=0, verdict=each.verdict._replace(kind="request"))
        else:
            has_a_task = each.has(_ANSWER_FORM) or any(task.verdict.kind == "request" for task in found[-1:])
            is_about_the_reply = has_a_task and not each.weight and each.has(_ONLY)
        found.append(each)
    return found


def _with_previous(statement: Statement, found: list[Statement]) -> Statement:
    """Joins "Her name is Miso." and "Just kidding." to the sentence before, which may leave `found`."""
    before = found[-1]
    text = f"{before.text} {statement.text}"
    if len(statement.words) <= 4 and _RETRACTIONS.is_in(statement.text, statement.words):
        found.pop()
        return replace(before, text=text, weight=0, framed=True)
    if before.weight and not statement.terms and statement.has(_NEGATIONS) and "do" in statement.words:
        found.pop()  # "Actually, don't."
        return replace(before, text=text)
    if not statement.weight or len(text) > LONGEST * 2 // 3:
        return statement
    is_bare = (
        statement.is_exact and len(statement.words) <= 5 and not OWN.is_in(statement.text, statement.words)
    )
    leans = is_bare or _POINTERS.opens(statement.text, statement.words)
    # "My budget is $500." is the budget of the task that was just named.
    is_of_the_task = len(statement.terms) <= 3 and statement.has(_TASK_SLOTS) and not before.is_protected
    if not (is_of_the_task and before.terms) and (not leans or before.is_small_talk):
        return statement
    if is_of_the_task and before.is_small_talk and not before.has(_ARTICLES):
        return statement
    if before.weight > statement.weight and not statement.is_protected:
        return replace(statement, text=text, weight=0)
    found.pop()
    heavier = before if before.weight > statement.weight else statement
    return replace(heavier, text=text, said=text, words=before.words + statement.words)
