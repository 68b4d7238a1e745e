"""One quote of the user's, as the local judge weighs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from turnfold.memory.features import sentence_features
from turnfold.memory.judge import Verdict, knows_any, verdict
from turnfold.memory.lazy import lazy
from turnfold.memory.questions import SHORT_ANSWER, as_own_words, as_statements
from turnfold.memory.values import CODE, Particulars, is_exact, particulars
from turnfold.memory.words import COMMON, WordList, plain_words, terms_of

# Weights run from 1 to 9: a sentence of worth w has 1 + 2w.
NAME, HEALTH, EXACT, MINOR = 9.0, 8.4, 7.0, 4.0
_LEAST_WEIGHT = 3.7  # of a fact
SURELY, LIKELY, POSSIBLE = 0.8, 0.5, 0.3
_BRIEF = 10  # words
_DOUBT = 1.5

_STORED_KINDS = {"name": "name", "health": "constraint", "rule": "constraint", "taste": "constraint"}
_STORED_KINDS |= {"value": "value", "plan": "decision", "personal": "personal"}
_ASKED = re.compile(r"\[Asked: (.*?)\] (.+)", re.DOTALL)
STANDING = ("health", "taste", "rule")
_ANSWERED = ("name", "health", "taste", "personal", "value")
_YES_OR_NO, _LABELS = WordList("yes_or_no"), WordList("labels")
OWN = WordList("first_person", "owners")


@dataclass(frozen=True)
class Statement:
    text: str  # as it would be shown
    said: str  # the part of it that the user said here, without a question or frame from elsewhere
    words: list[str]
    verdict: Verdict
    weight: float = 0  # 0 is not a fact
    framed: bool = False  # it may be someone else's, or made up, so it changes nothing
    preamble: str = ""  # an earlier sentence of its turn, which may be a frame that was missed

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
        return self.odds("chat") > SURELY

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
    # A brief sentence with a labelled code reads like a pasted notice, but is how people report one.
    is_own = found.kind != "foreign" or (len(words) <= _BRIEF and names_a_code(text, words))
    if is_own and is_exact(text):
        if (found.kind == "value" and weight > MINOR) or names_a_code(text, words):
            return max(weight, EXACT)
        if found.kind != "request" or OWN.is_in(text, words):
            return max(weight, MINOR)
    if COMMON.issuperset(words):
        return 0
    if found.kind in _STORED_KINDS and weight:
        return max(weight, _LEAST_WEIGHT)
    is_passing = found.kind == "request" or found.odds["chat"] > LIKELY
    return weight if weight >= _LEAST_WEIGHT and not is_passing else 0


def names_a_code(text: str, words: list[str]) -> bool:
    return _LABELS.is_in(text, words) and bool(CODE.search(text))


def as_answer(question: str, turn: Sequence[Statement]) -> Statement | None:
    """The first quote with its question, if it means nothing alone, and the two together are a fact."""
    first = turn[0]
    text, words = first.text, first.words
    if not words or len(words) > SHORT_ANSWER or text[-1] in "?？":
        return None
    if _agrees(text, words):
        is_bare = len(words) <= 3 or not first.weight or not OWN.is_in(text, words)
    elif first.is_exact:
        is_bare = len(first.terms) <= 4 and not OWN.is_in(text, words) and not _LABELS.is_in(text, words)
    else:
        is_bare = len(words) <= 4 and len(turn) <= 2 and text[-1] not in "!！" and not OWN.is_in(text, words)
        if first.odds("chat") + first.odds("rule") + first.odds("forget") >= SURELY:
            # A name alone reads like a greeting.
            is_bare = is_bare and len(first.terms) == len(words) and _answer(question, text).kind == "name"
    return answer if is_bare and (answer := _answer(question, text)).weight else None


def _agrees(text: str, words: list[str]) -> bool:
    """True of "I am." and "I don't.", too."""
    is_echo = 2 <= len(words) <= 3 and words[0] == "i" and COMMON.issuperset(words)
    return (
        is_echo
        or _YES_OR_NO.opens(text, words)
        or (len(words) <= 4 and words[-1] in _YES_OR_NO.words and words[-1] != "no")
    )


def _answer(question: str, answer: str) -> Statement:
    said = plain_words(answer)
    agrees = bool(said) and _agrees(answer, said)
    given = "" if agrees else answer
    stated = [judge(text) for text in as_statements(question, given)]
    if not stated and (unaddressed := judge(as_own_words(question, given))).verdict.kind == "health":
        stated = [unaddressed]
    stated = stated or [judge(answer)]
    best = max(stated, key=lambda each: each.weight)
    weight = best.weight
    if is_exact(answer):
        weight = max(weight, EXACT if CODE.search(answer) else MINOR)
    elif best.text == answer or sum(map(best.odds, STANDING if agrees else _ANSWERED)) < LIKELY:
        weight = 0  # agreeing to an offer, as in "Shall I book it?", is no fact about the user
    return Statement(
        f"[Asked: {question}] {answer}", answer, plain_words(question) + said, best.verdict, weight
    )
