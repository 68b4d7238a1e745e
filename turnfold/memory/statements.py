"""What a user's turn states: each quote, judged in its context, with the question or frame that it needs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from turnfold.memory.features import sentence_features, turn_features
from turnfold.memory.judge import Verdict, verdict
from turnfold.memory.quotes import GAP, Quote, own_words, quotes
from turnfold.memory.values import CODE, Particulars, is_exact, particulars
from turnfold.memory.words import UNSPACED_RUN, WordList, plain_words, terms_of
from turnfold.text.lists import base_forms
from turnfold.text.sentences import LONGEST, spans

# Weights run from 1 to 9: a sentence of worth w has 1 + 2w.
NAME, HEALTH, EXACT, MINOR = 9.0, 8.4, 7.0, 4.0
_LEAST_WEIGHT = 3.7  # of a fact
LIKELY, POSSIBLE = 0.5, 0.3
_LONG_TURN = 5  # quotes; in such a turn, pasted text makes its neighbours suspect
SHORT_ANSWER = 8  # words

_STORED_KINDS = {"name": "name", "health": "constraint", "rule": "constraint", "taste": "constraint"}
_STORED_KINDS |= {"value": "value", "plan": "decision", "personal": "personal"}
_ASKED = re.compile(r"\[Asked: (.*?)\] (.+)", re.DOTALL)
_QUESTION_CLAUSE = re.compile(
    r"(?i)(?:[,;]| [-–—]) (?:so |and |but )?"
    r"(?:can|could|would|will|what|how|which|where|any|do|does|is|should)\b"
    r"|，(?=[^，]{0,60}？)|, (?=¿)"
)
_COLON = re.compile(r": |：")
_TURNED = base_forms("facts", "turned")
_TURNED_CHARACTERS = str.maketrans("你您", "我我", "吗呢？?¿")
_YES_OR_NO, _POINTERS, _RETRACTIONS, _LABELS = map(
    WordList, ("yes_or_no", "pointers", "retractions", "labels")
)
_OWN = WordList("first_person", "owners")


@dataclass(frozen=True)
class Statement:
    text: str  # as it would be shown
    said: str  # the part of it that the user said here, without a question or frame from elsewhere
    words: list[str]
    verdict: Verdict
    weight: float = 0  # 0 is not a fact
    framed: bool = False  # it may be someone else's, or made up, so it changes nothing

    @cached_property
    def terms(self) -> frozenset[str]:
        return terms_of(self.words)

    @cached_property
    def particulars(self) -> Particulars:
        return particulars(self.said)

    @cached_property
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

    def odds(self, label: str) -> float:
        return self.verdict.odds[label]


def judge(text: str, setting: Sequence[str] = ("<alone>",)) -> Statement:
    """One quote. `setting` is what `turn_features` shows of its surroundings."""
    if text.startswith("[") and (asked := _ASKED.fullmatch(text)):
        return _answer(asked[1], asked[2])
    words = plain_words(text)
    found = verdict(sentence_features(text, words).union(setting))
    return Statement(text, text, words, found, _weigh(text, words, found))


def _weigh(text: str, words: list[str], found: Verdict) -> float:
    weight = 1 + 2 * found.worth
    if found.odds["forget"] > LIKELY:
        return 0
    if found.odds["name"] > LIKELY:
        return NAME
    if found.odds["health"] > LIKELY:
        return max(weight, HEALTH)
    if found.kind != "foreign" and is_exact(text):
        if found.kind == "value" or _names_a_code(text, words):
            return max(weight, EXACT)
        if found.kind != "request" or _OWN.is_in(text, words):
            return max(weight, MINOR)
    return weight if weight >= _LEAST_WEIGHT and found.odds["request"] < LIKELY else 0


def _names_a_code(text: str, words: list[str]) -> bool:
    return _LABELS.is_in(text, words) and bool(CODE.search(text))


def statements(text: str, question: str = "", open_frame: str = "") -> tuple[list[Statement], str]:
    """Also returns a frame that the turn leaves open for the next. `question` is what it may answer."""
    quoted = quotes(own_words(text))
    settings = turn_features([quote.text for quote in quoted])
    judged = list(map(_without_question, (quote.text for quote in quoted), settings))
    if question and quoted and is_short_answer(judged[0]):
        judged[0] = max(_answer(question, judged[0].text), judged[0], key=_prefers_context)
    if len(judged) >= _LONG_TURN:
        judged = _among_pasted(judged)
    found: list[Statement] = []
    frame = ""
    for quote, statement in zip(quoted, judged, strict=True):
        if outer := quote.inside or frame:
            statement = _framed(statement, outer if not quote.text.startswith(outer) else "")
        elif frame := _frame_in(quote, statement):
            is_whole = frame == statement.text
            statement = replace(statement, weight=0, framed=True) if is_whole else _framed(statement, "")
        elif open_frame:
            statement = replace(statement, text=f"{open_frame}{GAP}{statement.text}", framed=True)
        elif found and quote.follows and not quote.lead:
            statement = _with_previous(statement, found)
        found.append(statement)
    return found, frame if found and found[-1].text == frame and _is_bare(found[-1]) else ""


def last_question(text: str) -> str:
    """What the end of a reply asks for."""
    tail = text[-LONGEST:] if len(text) > LONGEST else text
    sentences = [tail[start:end] for start, end in spans(tail)][len(text) > LONGEST :]
    questions = [sentence for sentence in sentences[-3:] if sentence[-1] in "?？"]
    return " ".join(" ".join(questions[-2:] or sentences[-1:]).replace("]", ")").split())


def is_short_answer(statement: Statement) -> bool:
    """True of "Yes." and "KQ7-2291", which mean nothing without their question."""
    text, words = statement.text, statement.words
    if len(words) > SHORT_ANSWER or text[-1] in "?？" or not words:
        return False
    if _YES_OR_NO.opens(text, words):
        return statement.odds("change") < LIKELY or len(words) <= 2
    is_bare = len(words) <= 4 or statement.is_exact
    return is_bare and not _OWN.is_in(text, words) and not (len(words) > 3 and _names_a_code(text, words))


def _answer(question: str, answer: str) -> Statement:
    """Judged as the user would have put it: "Are you allergic to cats? Yes." as "I allergic to cats"."""
    asked = plain_words(question.translate(_TURNED_CHARACTERS))
    turned = [_TURNED.get(word, word) for word in asked]
    own = next((at for at, word in enumerate(turned) if word != asked[at]), None)
    said = plain_words(answer)
    only_agrees = len(said) <= 2 and _YES_OR_NO.opens(answer, said)
    if own is not None and turned[own] == "i" and asked[own - 1 : own] == ["are"]:
        turned.insert(own + 1, "am")
    link = ["is"] if own is not None and turned[own] == "my" and not only_agrees else []
    words = [*turned[own or 0 :], *link, *([] if only_agrees else said)]
    as_stated = (
        f"{' '.join([*turned[own or 0 :], *link])} {'' if only_agrees else answer}".strip(" .。") + "."
    )
    found = verdict(sentence_features(as_stated, words) | {"<alone>"})
    weight = _weigh(as_stated, words, found)
    is_to_user = own is not None or (
        bool(UNSPACED_RUN.search(question)) and not {*"你您"}.isdisjoint(question)
    )
    # Agreeing to an offer, as in "Shall I book it?", is no fact about the user.
    if not is_exact(answer) and not (
        is_to_user and found.kind in ("name", "health", "taste", "personal", "value")
    ):
        weight = 0
    if only_agrees and found.kind not in ("health", "taste", "personal"):
        weight = 0
    if is_exact(answer):
        weight = max(weight, EXACT if CODE.search(answer) else MINOR)
    return Statement(f"[Asked: {question}] {answer}", answer, [*asked, *said], found, weight)


def _prefers_context(statement: Statement) -> bool:
    """Only a quote that is a fact by itself, and no bare value, goes without its question."""
    if statement.said != statement.text:
        return bool(statement.weight)
    return statement.verdict.kind in ("rule", "plan") and statement.weight > 0


def _without_question(text: str, setting: list[str]) -> Statement:
    """Of "my budget is $900, what can I get?" only the first clause is a fact."""
    if text[-1] in "?？" and (clause := _QUESTION_CLAUSE.search(text)):
        lead = judge(text[: clause.start()], setting)
        if lead.weight > MINOR and lead.odds("frame") < POSSIBLE:
            return lead
    return judge(text, setting)


def _among_pasted(judged: list[Statement]) -> list[Statement]:
    pasted = sum(statement.odds("foreign") for statement in judged) / len(judged)
    if pasted < POSSIBLE:
        return judged
    # People put their own words before or after what they paste.
    middle = [
        replace(each, weight=min(each.weight, MINOR * each.is_exact), framed=True) for each in judged[1:-1]
    ]
    return [judged[0], *middle, judged[-1]]


def _frame_in(quote: Quote, statement: Statement) -> str:
    """The words that announce someone else's text or a supposition, if the quote has any."""
    head = quote.lead
    if not head and (colon := _COLON.search(quote.text, 4, len(quote.text) - 2)):
        head = quote.text[: colon.end()].rstrip()
    if head and judge(head, ["<first>"]).odds("frame") > LIKELY:
        return head
    return statement.text if statement.odds("frame") > LIKELY else ""


def _framed(statement: Statement, frame: str) -> Statement:
    """A pasted booking code is still needed, and a frame may be misjudged, which health cannot risk."""
    matters = statement.odds("health") > LIKELY or _names_a_code(statement.said, statement.words)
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
    if not statement.weight or len(text) > LONGEST * 2 // 3:
        return statement
    is_bare = (
        statement.is_exact and len(statement.words) <= 5 and not _OWN.is_in(statement.text, statement.words)
    )
    if not _POINTERS.opens(statement.text, statement.words) and not (
        is_bare and before.verdict.kind != "chat"
    ):
        return statement
    if before.weight > statement.weight and not statement.is_protected:
        return replace(statement, text=text, weight=0)
    found.pop()
    heavier = before if before.weight > statement.weight else statement
    return replace(heavier, text=text, said=text, words=before.words + statement.words)


def plain_quotes(text: str) -> Iterator[str]:
    """The quotes of a reply, which no judge reads."""
    for quote in quotes(text):
        yield f"{quote.inside}{GAP}{quote.text}" if quote.inside else quote.text
