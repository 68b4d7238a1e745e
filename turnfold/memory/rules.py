"""Judges how much a sentence is worth keeping, from its wording alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from turnfold.memory.reuse import reused
from turnfold.memory.words import (
    BREAKS,
    CHAT,
    COMMON,
    LABELS,
    UNSPACED_RUN,
    plain_words,
    read_words,
    terms_of,
)
from turnfold.text.calendar import MONTH_NUMBERS, WEEKDAYS
from turnfold.text.lists import word_set
from turnfold.text.sentences import LONGEST, distinct_spans, is_list_item

NAME, CONSTRAINT, EXACT, DECISION, PERSONAL, DETAIL, PLAIN = 9, 8, 7, 6, 5, 4, 3

_TERSE_WORDS, _SHORT_WORDS = 12, 16
_RAMBLING_LENGTHS = (160, 240)  # characters; each one passed costs a point, since it takes others' room
_CHATTY, _SMALL_TALK = 2, 3  # signs of small talk that put a sentence in doubt, and that rule it out
_MOST_VAGUE = 3  # words such as "stuff", in a sentence with no strong cue
_IDLE = frozenset({"maybe", "you"})
_STRONG_CUES = {"remember", "named", "decision", "must", "prefer", "health", "numbered"}
_STRONG_CUES |= {"goal", "aim", "taste", "identity", "personal"}

_DIGIT = re.compile(r"\d")
_MONTH = f"(?i:{'|'.join(MONTH_NUMBERS)})"
_DATE = re.compile(rf"\d(?:st|nd|rd|th)?(?: of)? {_MONTH}\b|\b{_MONTH}\.? \d\d?(?!\d)|\d月\d|\d/\d\d?/\d\d")
_EXACT = re.compile(
    r"""[$€£¥₹]\s?\d|\d\s?[$€£¥₹元块円万]|\d{5}|\d,\d{3}|\d(?:[ ().-]{0,2}\d){6}|\d\d-\d\d-\d|\#\d{3}
    |\d\.\d{1,3}\.\d{1,3}\.\d|\b(?:USD|EUR|GBP|NOK|SEK|CHF)\s?\d
    |\dk?\s?(?i:dollars|euros?|pounds|usd|eur|gbp|chf|nok|sek|kroner|kr|yen|reais|pesos|rupees|bucks)\b
    |\b[A-Z]{1,8}[-_]?\d{2}|\b[A-Z]{1,8}\d[-A-Z]|\b\d{1,8}-?[A-Z]{2,8}[-\d]|\b[A-Za-z]{2,20}[-_]\d{2}
    |\b[A-Za-z]{1,12}\d{1,8}[A-Za-z]{1,8}\d|\b[A-Za-z]{2,20}\d{3}|\b\d{3}-\d{3}
    |\b\d{1,5}[A-Za-z]?,?\s(?:[A-Z][\w'.]{1,20}\s){1,3}
        (?:St|Street|Rd|Road|Ave|Avenue|Lane|Ln|Drive|Way|Blvd|Boulevard|Court|Place|Square|Terrace|Close|Row)\b
    |(?:stra(?:ß|ss)e|weg|platz|gata|gatan|gate|veien|straat)\s\d|\b(?:[Rr]ua|[Rr]ue|[Cc]alle|Avenida|Via)\s""",
    re.VERBOSE | re.ASCII,
)
_LOCATOR = re.compile(r"\w@[\w-]{1,63}\.\w|https?://\w|(?<!\S)[~.]?/[\w.-]{1,60}/\w")
_INTRODUCTION = re.compile(
    r"""(?:\b(?:I['’]m|I\ am|[Ss]oy|[Ss]ou(?:\ [oa])?|[Jj]e\ suis|[Ii]ch\ bin|[Ss]ono|[Ii]k\ ben)
    |^(?:Hi|Hello|Hey)(?:\ there)?[,!]?\ (?:this\ is|it['’]s))
    \ (?:Dr\.?\ )?[A-ZÀ-Þ][^\W\dA-Z][\w-]{0,20}(?:\ [A-ZÀ-Þ][\w'-]{1,20}){0,2}
    (?:[,.!;]|$|\ (?:and|from|by|here|with|y|e|et|und|[-–—(]))
    |^(?:(?:Hi|Hello|Hey)[,!]?\ )?(?:This\ is\ )?(?!Same|Not|Over|Right|Look|Come|Always|Still|Nothing|New)
    [A-Z][a-z]{1,20}(?:\ [A-Z][a-z]{1,20})?\ (?:here|speaking)[,.!]""",
    re.VERBOSE,
)
_CALL_ME = re.compile(
    r"(?i:calls? me) (?:[\"'“]?[A-ZÀ-Þ]|(?!back|later|now|soon|tomorrow|crazy)\w{2,20}\W?$)"
)
# A capital after a comma or a greeting is usually someone being addressed.
_PROPER = re.compile(r"(?<=[^\W\d] )(?<!Hey )(?<!Hi )(?<!Thanks )(?<!Wow )(?<!Oh )[A-ZÀ-ÞА-Я][\w-]{1,30}")
_QUESTION_CLAUSE = re.compile(
    r"(?i)(?:[,;]| [-–—]) (?:so |and |but )?"
    r"(?:can|could|would|will|what|how|which|where|any|do|does|is|should)\b"
    r"|，(?=[^，]{0,60}？)"
)
_ASKS_NAME = re.compile(r"(?i)your (?:full |first )?name|call you|who am i (?:speak|talk)|你叫什么|怎么称呼")
_VERBS, _OWNERS, _POINTERS, _FILLERS, _SECRETS, _LINKS = (
    word_set("facts", name) for name in ("verbs", "owners", "pointers", "fillers", "secrets", "links")
)
_WHEN = word_set("facts", "times_and_numbers") | {day + plural for day in WEEKDAYS for plural in ("", "s")}
_ANNOUNCING = terms_of(word_set("facts", "announcing"))
_COPULA = re.compile("[:：是は]|改[成为]")
_NAMED_VALUE = re.compile(r"(?: is|:) [\"'“`]?[A-Z]\w")


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    words: list[str]
    tags: frozenset[str]
    terms: frozenset[str]
    kind: str = "other"
    weight: int = 0  # 0 is not a fact
    chatter: int = 0  # how many signs of small talk it shows


def statements(text: str, asked: str = "") -> Sequence[Statement]:
    """Each sentence of a passage, judged in its context. `asked` is what the other side said just before."""
    asks_name = bool(asked and _ASKS_NAME.search(asked[-120:]))
    return reused((text, asks_name), len(text), lambda: tuple(_statements(text, asks_name)))


def _statements(text: str, asks_name: bool) -> Iterator[Statement]:
    before: Statement | None = None
    before_start = 0
    heading: Statement | None = None
    for start, end in distinct_spans(text):
        found = _without_question(text[start:end])
        if before and _announces(before):
            heading = before
        elif not (heading and heading.text.endswith(":") and is_list_item(text, start)):
            heading = None
        if heading:
            if found.terms and not found.chatter and found.weight < heading.weight:
                found = replace(found, kind=heading.kind, weight=heading.weight)
        elif before is None:
            brief = len(found.words) <= 4 and found.terms and not found.chatter and text[end - 1] != "?"
            if brief and asks_name:
                found = replace(found, kind="name", weight=NAME)
        elif _leans_on(found, before) and text[before_start + len(before.text) : start] == " ":
            found = replace(found, text=f"{before.text} {found.text}", terms=found.terms | before.terms)
            start = before_start
        before, before_start = found, start
        yield replace(found, weight=0) if _announces(found) else found


def _without_question(sentence: str) -> Statement:
    """Of "my budget is $900, what can I get?" only the first clause is a fact."""
    if sentence[-1] in "?？" and (clause := _QUESTION_CLAUSE.search(sentence)):
        lead = judge(sentence[: clause.start()])
        if lead.weight >= DETAIL and "ask" not in lead.tags:
            return lead
    return judge(sentence)


def _leans_on(found: Statement, before: Statement) -> bool:
    """True of "Her name is Miso" and "Claim number: 55120", which mean little without what came before."""
    if found.weight < DETAIL:
        return False
    bare = found.kind == "value" and len(found.words) <= 5 and "self" not in found.tags
    if found.words[0] not in _POINTERS and not (bare and len(before.terms) > 1 and not before.chatter):
        return False
    return (
        before.weight < DETAIL
        and before.chatter < _CHATTY
        and len(before.text + found.text) <= LONGEST * 2 // 3
    )


def _announces(found: Statement) -> bool:
    """True of "Please remember this." and "My rules:", whose weight belongs to what follows."""
    if found.weight < DECISION or len(found.terms) > 3:
        return False
    if found.text.endswith(":"):
        return "remember" in found.tags or not {"rules", "constraints", "requirements"}.isdisjoint(
            found.words
        )
    return "remember" in found.tags and found.terms <= _ANNOUNCING


def judge(text: str) -> Statement:
    words, found = read_words(text)
    tags, terms = frozenset(found), terms_of(words)
    chatter = _chatter(text, found.count("chat")) + _CHATTY * ("idiom" in tags)
    kind, weight = _weigh(text, words, tags, terms, chatter, found.count("vague")) if terms else ("other", 0)
    return Statement(text, words, tags, terms, kind, weight if weight >= PLAIN else 0, chatter)


def skim(text: str) -> Statement:
    """A quicker `judge` for what the assistant says, where only exact values add weight."""
    words = plain_words(text)
    chatter = _chatter(text, len(CHAT.intersection(words)))
    return Statement(text, words, frozenset(), terms_of(words), "other", EXACT * is_exact(text), chatter)


def _chatter(text: str, chat_words: int) -> int:
    return min(chat_words, _CHATTY) + ("!" in text or "！" in text)


def is_exact(text: str) -> bool:
    """Whether it holds a code, an amount, a date, a long number or an address of any kind."""
    if ("@" in text or "/" in text) and _LOCATOR.search(text):
        return True
    return bool(_DIGIT.search(text) and (_EXACT.search(text) or _DATE.search(text)))


def specifics(statement: Statement) -> frozenset[str]:
    """The terms that name a particular: numbers, days and proper nouns."""
    names = plain_words(" ".join(_PROPER.findall(statement.text)))
    figures = [word for word in statement.words if word in _WHEN or _DIGIT.search(word)]
    return terms_of(names + figures)


def _weigh(
    text: str, words: list[str], tags: frozenset[str], terms: frozenset[str], chatter: int, vague: int
) -> tuple[str, int]:
    exact = is_exact(text)
    rambling = sum(len(text) > length for length in _RAMBLING_LENGTHS)
    if text[-1] in "?？":
        # "Could you never use tables?" is an instruction. Other questions state nothing but their values.
        polite = words[0] in ("can", "could", "would", "will") and words[1:2] == ["you"]
        tags = frozenset(read_words(" ".join(words[2:]))[1] if polite else ())
        if not tags & {"rule", "remember", "callme"} and not {"do", "change"} <= tags:
            return "value", EXACT - 1 - rambling if exact else 0
    if "name" in tags or ("callme" in tags and _CALL_ME.search(text)) or _INTRODUCTION.search(text):
        return "name", NAME
    if "cannot" in tags or ("health" in tags and "self" in tags and not tags & {"maybe", "wish"}):
        return "constraint", CONSTRAINT - max(chatter - 1, 0) * 2
    if "rule" in tags or ("format" in tags and not tags.isdisjoint(("prefer", "must", "do", "please"))):
        return "constraint", CONSTRAINT - max(chatter - 1, 0) * 3
    digits = bool(_DIGIT.search(text))
    verb = not _VERBS.isdisjoint(words) or bool(_COPULA.search(text))
    if exact or ("label" in tags and _labels_value(words, digits, text)):
        return "value", EXACT - rambling - (chatter >= _SMALL_TALK)
    if not tags & _STRONG_CUES and (chatter >= _SMALL_TALK or vague > _MOST_VAGUE):
        return "other", 0
    subject, proper = _subject(words), bool(_PROPER.search(text))
    specific = proper or digits or not _WHEN.isdisjoint(words)
    kind, weight = _by_cue(tags, specific, proper, digits and verb)
    if _is_plain(text, words, tags, terms, subject) or "do" in tags or "wish" in tags:
        # Lasting facts tend to be short and about something of the speaker's. Stories run longer.
        terse = len(words) <= _TERSE_WORDS and not vague and not UNSPACED_RUN.search(text)
        owned = subject in _OWNERS or (verb and (subject == "the" or (proper and "my" in words)))
        weight = max(weight, min(PLAIN + terse + specific + owned, DECISION))
    if not weight:
        return kind, 0
    only_emphatic = specific and chatter == 1 and "!" in text
    doubts = (
        0 if only_emphatic else chatter,
        chatter >= _CHATTY,
        "maybe" in tags,
        "you" in tags and kind != "constraint" and "remember" not in tags,
        subject in _POINTERS and not specific,
        min(max(vague - specific, 0), _MOST_VAGUE),
        rambling,
    )
    # Doubts lower a short, sober statement, but do not rule it out.
    sober = not chatter and vague <= 1 and not tags & _IDLE
    floor = PLAIN if sober and len(terms) > 2 and len(words) <= _SHORT_WORDS else 0
    return kind, max(min(weight + ("aside" in tags), EXACT) - sum(doubts), floor)


def _by_cue(tags: frozenset[str], specific: bool, proper: bool, figure: bool) -> tuple[str, int]:
    if "remember" in tags:
        return "other", EXACT if specific or "self" in tags else DECISION
    if "named" in tags and proper:
        return "name", EXACT
    if "decision" in tags:
        return "decision", DECISION + specific
    if "must" in tags:
        return "constraint", DECISION + specific
    if "prefer" in tags or ("health" in tags and "wish" not in tags):
        return "constraint", DECISION
    if "numbered" in tags and figure:
        return "value", DECISION
    if tags & {"aim", "taste", "identity"}:
        return "goal" if "aim" in tags else "personal", DECISION
    if "goal" in tags:
        return "goal", PERSONAL + specific
    if "personal" in tags:
        return "personal", PERSONAL + specific
    if "do" in tags:
        return "decision", PERSONAL + specific
    if "change" in tags and specific:
        return "decision", PERSONAL
    if "wish" in tags:
        return "goal", PLAIN + specific
    return "personal" if "self" in tags else "other", PERSONAL if "likes" in tags else 0


def _subject(words: list[str]) -> str:
    """The first word that is not a filler such as "oh, by the way"."""
    for index, word in enumerate(words):
        if word not in _FILLERS and word not in BREAKS and words[index : index + 2] != ["the", "way"]:
            return word
    return ""


def _labels_value(words: list[str], digits: bool, text: str) -> bool:
    """True of "my PIN is 4417" and "the password is tangerine", but not of "my code is slow"."""
    if UNSPACED_RUN.search(text):
        return digits or bool(_COPULA.search(text))
    for index, word in enumerate(words):
        if word not in LABELS and word not in _SECRETS:
            continue
        after = words[index + 1 : index + 9]
        if after and len(after[0]) > 2 and after[0].isdigit():
            return True
        link = next((at for at, each in enumerate(after[:6]) if each in _LINKS), None)
        if link is not None and (
            word in _SECRETS or _DIGIT.search("".join(after[link : link + 4])) or _NAMED_VALUE.search(text)
        ):
            return True
    return False


def _is_plain(text: str, words: list[str], tags: frozenset[str], terms: frozenset[str], subject: str) -> bool:
    """A statement about the speaker or a named thing, which no cue marks."""
    if words[:2] == ["i", "am"] and len(words) == 3 and words[2].isdigit():
        return True  # an age
    if len(terms) < 2 or "ask" in tags or text.endswith(":"):
        return False
    if subject in _OWNERS or subject in ("i", "we", "the"):
        return True
    if UNSPACED_RUN.match(text):
        return "我的" in text or "我们的" in text
    if len(words) < 4 and "is" not in words:
        return False
    if "self" in tags:
        return True
    if subject in COMMON or subject.endswith("ing"):
        return subject in ("a", "an", "all", "every", "there") and not _VERBS.isdisjoint(words)
    return text[0].isupper() and (not _VERBS.isdisjoint(words[1:5]) or bool(_PROPER.search(text)))
