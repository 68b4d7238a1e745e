"""What a user's turn states: each quote, judged in its context, with the question or frame that it needs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from turnfold.memory.features import sentence_features, turn_features
from turnfold.memory.judge import Verdict, knows_any, verdict
from turnfold.memory.lazy import lazy
from turnfold.memory.questions import SHORT_ANSWER, as_statements
from turnfold.memory.quotes import GAP, Quote, own_words, quotes
from turnfold.memory.values import CODE, Particulars, is_exact, particulars
from turnfold.memory.words import COMMON, WordList, plain_words, terms_of
from turnfold.text.sentences import LONGEST

# Weights run from 1 to 9: a sentence of worth w has 1 + 2w.
NAME, HEALTH, EXACT, MINOR = 9.0, 8.4, 7.0, 4.0
_LEAST_WEIGHT = 3.7  # of a fact
_SURELY, LIKELY, POSSIBLE = 0.8, 0.5, 0.3
_DOUBT = 1.5
_LONG_TURN = 5  # quotes; in such a turn, pasted text makes its neighbours suspect

_STORED_KINDS = {"name": "name", "health": "constraint", "rule": "constraint", "taste": "constraint"}
_STORED_KINDS |= {"value": "value", "plan": "decision", "personal": "personal"}
_ASKED = re.compile(r"\[Asked: (.*?)\] (.+)", re.DOTALL)
_QUESTION_CLAUSE = re.compile(
    r"(?i)(?:[,;]| [-–—]) (?:so |and |but )?"
    r"(?:can|could|would|will|what|how|which|where|any|do|does|is|should)\b"
    r"|，(?=[^，]{0,60}？)|, (?=¿)"
)
_COLON = re.compile(r": |：")
_STANDING = ("health", "taste", "rule")
_ANSWERED = ("name", "health", "taste", "personal", "value")
_YES_OR_NO, _POINTERS, _RETRACTIONS, _LABELS = map(
    WordList, ("yes_or_no", "pointers", "retractions", "labels")
)
_SUPPOSING, _IDIOMS, _NEGATIONS = WordList("supposing"), WordList("idioms"), WordList("negations")
_REWORKING, _SAYING, _TASK_SLOTS = WordList("reworking"), WordList("saying"), WordList("task_slots")
_ANSWER_FORM, _ONLY, _FOR_GOOD = WordList("answer_form"), WordList("only"), WordList("standing")
_ARTICLES = WordList("articles")
_BACK = WordList("pointing_back")
_OWN = WordList("first_person", "owners")


@dataclass(frozen=True)
class Statement:
    text: str  # as it would be shown
    said: str  # the part of it that the user said here, without a question or frame from elsewhere
    words: list[str]
    verdict: Verdict
    weight: float = 0  # 0 is not a fact
    framed: bool = False  # it may be someone else's, or made up, so it changes nothing

    @lazy
    def terms(self) -> frozenset[str]:
        return terms_of(self.words)

    @lazy
    def particulars(self) -> Particulars:
        return particulars(self.said)

    @lazy
    def is_exact(self) -> bool:
        return is_exact(self.said)

    @property
    def kind(self) -> str:
        """As a fact stores it."""
        return _STORED_KINDS.get(self.verdict.kind, "value" if self.is_exact else "other")

    @property
    def is_protected(self) -> bool:
        """A name, a health constraint or an exact value, which no model may take away."""
        if self.framed or not self.weight:
            return False
        numbered = self.verdict.kind == "value" and any(map(str.isdigit, self.said))
        return self.odds("name") + self.odds("health") > POSSIBLE or self.is_exact or numbered

    @property
    def may_be_about_health(self) -> bool:
        return self.odds("health") > POSSIBLE

    @property
    def is_small_talk(self) -> bool:
        return self.odds("chat") > _SURELY

    def odds(self, label: str) -> float:
        return self.verdict.odds[label]

    def has(self, words: WordList) -> bool:
        return words.is_in(self.said, self.words)


def judge(text: str, setting: Sequence[str] = ("<alone>",)) -> Statement:
    """One quote. `setting` is what `turn_features` shows of its surroundings."""
    if text.startswith("[") and (asked := _ASKED.fullmatch(text)):
        return _answer(asked[1], asked[2])
    words = plain_words(text)
    found = verdict(sentence_features(text, words).union(setting))
    return Statement(text, text, words, found, _weigh(text, words, found))


def _weigh(text: str, words: list[str], found: Verdict) -> float:
    # What may be an order or someone else's words does harm as a fact, where small talk only takes room.
    doubt = _DOUBT * (found.odds["request"] + found.odds["foreign"])
    weight = max(1 + 2 * found.worth - doubt, 1) if knows_any(words) else 0
    if found.odds["forget"] > LIKELY:
        return 0
    if found.odds["name"] > LIKELY:
        return NAME
    if found.kind == "health":
        return max(weight, HEALTH)
    if found.kind != "foreign" and is_exact(text):
        if (found.kind == "value" and weight > MINOR) or _names_a_code(text, words):
            return max(weight, EXACT)
        if found.kind != "request" or _OWN.is_in(text, words):
            return max(weight, MINOR)
    if COMMON.issuperset(words):
        return 0
    if found.kind in _STORED_KINDS and weight:
        return max(weight, _LEAST_WEIGHT)
    is_passing = found.kind == "request" or found.odds["chat"] > LIKELY
    return weight if weight >= _LEAST_WEIGHT and not is_passing else 0


def _names_a_code(text: str, words: list[str]) -> bool:
    return _LABELS.is_in(text, words) and bool(CODE.search(text))


def statements(text: str, question: str = "", open_frame: str = "") -> tuple[list[Statement], str]:
    """Also returns a frame that the turn leaves open for the next. `question` is what it may answer."""
    quoted = quotes(own_words(text))
    settings = turn_features([quote.text for quote in quoted])
    judged = list(map(_without_question, (quote.text for quote in quoted), settings))
    if question and quoted and (answer := _as_answer(question, judged)):
        judged[0] = answer
    leads = {lead: judge(lead) for lead in {quote.lead for quote in quoted} if lead}
    judged = [_under(leads.get(quote.lead), each) for quote, each in zip(quoted, judged, strict=True)]
    if len(judged) >= _LONG_TURN:
        judged = _among_pasted(judged)
    if len(judged) > 1:
        judged = _for_one_answer(judged)
        if _reworks_the_rest(judged[-1]):
            judged[:-1] = (_framed(each, judged[-1].text) for each in judged[:-1])
    found: list[Statement] = []
    frame = ""
    for quote, statement in zip(quoted, judged, strict=True):
        if outer := quote.inside or frame:
            statement = _framed(statement, outer if not quote.text.startswith(outer) else "")
        elif frame := _frame_in(quote, statement, leads):
            is_whole = frame == statement.text
            statement = replace(statement, weight=0, framed=True) if is_whole else _framed(statement, "")
        elif open_frame:
            statement = replace(statement, text=f"{open_frame}{GAP}{statement.text}", framed=True)
        elif found and quote.follows and not quote.lead:
            statement = _with_previous(statement, found)
        found.append(statement)
    return found, frame if found and found[-1].text == frame and _is_bare(found[-1]) else ""


def _as_answer(question: str, turn: Sequence[Statement]) -> Statement | None:
    """The first quote with its question, if it means nothing alone, and the two together are a fact."""
    first = turn[0]
    text, words = first.text, first.words
    if not words or len(words) > SHORT_ANSWER or text[-1] in "?？":
        return None
    if _agrees(text, words):
        is_bare = len(words) <= 3 or not first.weight or not _OWN.is_in(text, words)
    elif first.is_exact:
        is_bare = len(first.terms) <= 4 and not _OWN.is_in(text, words) and not _LABELS.is_in(text, words)
    else:
        is_bare = len(words) <= 4 and len(turn) <= 2 and text[-1] not in "!！" and not _OWN.is_in(text, words)
        if first.odds("chat") + first.odds("rule") + first.odds("forget") >= _SURELY:
            # A name alone reads like a greeting.
            is_bare = is_bare and len(first.terms) == len(words) and _answer(question, text).kind == "name"
    return answer if is_bare and (answer := _answer(question, text)).weight else None


def _agrees(text: str, words: list[str]) -> bool:
    """True of "I am." and "I don't.", too."""
    is_echo = 2 <= len(words) <= 3 and words[0] == "i" and COMMON.issuperset(words)
    return is_echo or _YES_OR_NO.opens(text, words)


def _answer(question: str, answer: str) -> Statement:
    said = plain_words(answer)
    agrees = _agrees(answer, said)
    stated = [judge(text) for text in as_statements(question, "" if agrees else answer)] or [judge(answer)]
    best = max(stated, key=lambda each: each.weight)
    weight = best.weight
    if is_exact(answer):
        weight = max(weight, EXACT if CODE.search(answer) else MINOR)
    elif best.text == answer or sum(map(best.odds, _STANDING if agrees else _ANSWERED)) < LIKELY:
        weight = 0  # agreeing to an offer, as in "Shall I book it?", is no fact about the user
    return Statement(
        f"[Asked: {question}] {answer}", answer, plain_words(question) + said, best.verdict, weight
    )


def _without_question(text: str, setting: list[str]) -> Statement:
    """Of "my budget is $900, what can I get?" only the first clause is a fact."""
    if text[-1] in "?？" and (clause := _QUESTION_CLAUSE.search(text)):
        lead = judge(text[: clause.start()], setting)
        if lead.weight > MINOR and len(lead.words) > 2 and lead.terms and lead.odds("frame") < POSSIBLE:
            return lead
    return judge(text, setting)


def _under(lead: Statement | None, item: Statement) -> Statement:
    """Whatever stands under "I am allergic to:" is an allergy."""
    if lead and lead.verdict.kind in _STANDING and lead.weight > item.weight:
        return replace(item, verdict=lead.verdict, weight=lead.weight)
    return item


def _among_pasted(judged: list[Statement]) -> list[Statement]:
    pasted = sum(statement.odds("foreign") for statement in judged) / len(judged)
    if pasted < POSSIBLE:
        return judged
    # People put their own words before or after what they paste.
    middle = [
        replace(each, weight=min(each.weight, MINOR * each.is_exact), framed=True) for each in judged[1:-1]
    ]
    return [judged[0], *middle, judged[-1]]


def _for_one_answer(judged: list[Statement]) -> list[Statement]:
    """What follows "Reply with one word only." is about that reply too, unless it says otherwise."""
    found, is_about_the_reply = [], False
    for each in judged:
        if is_about_the_reply and each.verdict.kind == "rule" and not each.has(_FOR_GOOD):
            each = replace(each, weight=0, verdict=each.verdict._replace(kind="request"))
        else:
            is_about_the_reply = not each.weight and each.has(_ANSWER_FORM) and each.has(_ONLY)
        found.append(each)
    return found


def _reworks_the_rest(last: Statement) -> bool:
    """True of "How do I say that in French?" and "Translate the above."."""
    if len(last.terms) > 4 or not last.has(_BACK) or ":" in last.text or not last.text.isprintable():
        return False
    return last.has(_REWORKING) or (last.has(_SAYING) and last.words[0] in ("how", "como", "wie"))


def _frame_in(quote: Quote, statement: Statement, leads: dict[str, Statement]) -> str:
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
            return not _OWN.opens(statement.text, statement.words)
    return statement.odds("frame") > _SURELY and not statement.weight


def _framed(statement: Statement, frame: str) -> Statement:
    """A pasted booking code is still needed, and a frame may be misjudged, which health cannot risk."""
    matters = statement.may_be_about_health or _names_a_code(statement.said, statement.words)
    text = f"{frame}{GAP}{statement.text}" if frame else statement.text
    return replace(statement, text=text, weight=MINOR * matters, framed=True)


def _is_bare(frame: Statement) -> bool:
    """False of "Translate 'cat' into French", which holds what it announces."""
    return not any(mark in frame.text for mark in ('"', "“", " '", "「", "?", "？"))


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
        statement.is_exact and len(statement.words) <= 5 and not _OWN.is_in(statement.text, statement.words)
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


def plain_quotes(text: str) -> Iterator[str]:
    """The quotes of a reply, which no judge reads."""
    for quote in quotes(text):
        yield f"{quote.inside}{GAP}{quote.text}" if quote.inside not in quote.text else quote.text
