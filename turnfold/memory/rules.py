"""Judges how much a sentence is worth keeping, from its wording alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from turnfold.memory.sentences import LONGEST, spans
from turnfold.memory.words import BREAKS, COMMON, UNSPACED_RUN, read_words, terms_of

NAME, CONSTRAINT, EXACT, DECISION, PERSONAL, DETAIL, PLAIN = 9, 8, 7, 6, 5, 4, 3

_DIGIT = re.compile(r"\d")
_EXACT = re.compile(
    r"""[$€£¥₹]\s?\d|\d\s?[$€£¥₹元块円万]|\d{5}|\d{3}[ -]\d{3}|(?:\d\d[ .]){4}|\#\d{3}|\d\.\d{1,3}\.\d{1,3}\.\d
    |\b(?:USD|EUR|GBP|NOK|SEK|CHF)\s?\d
    |\dk?\s?(?i:dollars|euros?|pounds|usd|eur|gbp|chf|nok|sek|kroner|kr|yen|reais|pesos|rupees|bucks)\b
    |\b[A-Z]{1,8}[-_]?\d{2}|\b[A-Z]{1,8}\d[-A-Z]|\b\d{1,8}-?[A-Z]{2,8}[-\d]|\b[A-Za-z]{2,20}[-_]\d{2}
    |\b[a-z]{1,12}\d{1,8}[a-z]{1,8}\d|\b[a-zA-Z]{2,20}\d{3}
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
    r"(?i)(?:[,;]| [-–—]) (?:so |and |but )?(?:can|could|would|will|what|how|which|where|any|do|does|is|should)\b"
    r"|，(?=[^，]{0,60}？)"
)
_ASKS_NAME = re.compile(r"(?i)your (?:full |first )?name|call you|who am i (?:speak|talk)|你叫什么|怎么称呼")
_VERBS = frozenset(
    "is are was were has have will goes takes needs uses lives works starts ends opens closes runs costs "  # noqa: SIM905
    "expires arrives leaves stays es son est sont ist sind e sao".split()
)
_OWNERS = frozenset(
    "my our mi mis meu minha mon ma notre mein meine unser unsere mio mia mijn nuestro nosso".split()  # noqa: SIM905
)
_POINTERS = frozenset("it its that this these those they their he his she her there here".split())  # noqa: SIM905
_WHEN = frozenset(
    "monday tuesday wednesday thursday friday saturday sunday mondays tuesdays wednesdays thursdays fridays "  # noqa: SIM905
    "saturdays sundays weekdays weekends tomorrow noon midnight three four five six seven eight nine ten "
    "eleven twelve fifteen twenty thirty forty fifty hundred thousand".split()
)
_FILLERS = frozenset(
    "oh ok okay also and but so well yeah yes anyway btw by way actually fyi incidentally o a il la".split()  # noqa: SIM905
)


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    words: list[str]
    tags: frozenset[str]
    terms: frozenset[str]
    kind: str = "other"
    weight: int = 0  # 0 is not a fact
    chatter: int = 0  # how many signs of small talk it shows


def statements(text: str, asked: str = "") -> Iterator[Statement]:
    """Each sentence of a passage, judged. `asked` is what the other side said just before."""
    before: tuple[int, Statement] | None = None
    heading: Statement | None = None
    for start, end in spans(text):
        if text[end - 1] in "?？" and (clause := _QUESTION_CLAUSE.search(text, start, end)):
            lead = judge(text[start : clause.start()])
            if lead.weight >= DETAIL and "ask" not in lead.tags:
                before = (start, lead)
                yield lead
                continue
        found = judge(text[start:end])
        if before is None:
            if (
                len(found.words) <= 4
                and found.terms
                and not found.chatter
                and _ASKS_NAME.search(asked[-120:])
            ):
                found = replace(found, kind="name", weight=NAME)
        elif _announces(before[1]) or (heading and text[max(start - 4, 0) : start].strip()[-1:] in "-*•.)"):
            heading = heading or before[1]
            if found.terms and not found.chatter and found.weight < heading.weight:
                found = replace(found, kind=heading.kind, weight=heading.weight)
            if not heading.text.endswith(":") or "\n" not in text[max(start - 8, 0) : start]:
                heading = None
        else:
            heading = None
            gap = text[before[0] + len(before[1].text) : start]
            leans = found.weight >= DETAIL and found.words[0] in _POINTERS
            if leans and gap == " " and end - before[0] <= LONGEST * 2 // 3 and before[1].weight < DETAIL:
                # "Her name is Miso" means little without the sentence before it.
                found = replace(found, text=text[before[0] : end], terms=found.terms | before[1].terms)
                start = before[0]
        before = (start, found)
        yield replace(found, weight=0) if _announces(found) else found


def _announces(found: Statement) -> bool:
    """True of "Please remember this." and "My rules:", whose weight belongs to what follows."""
    if found.weight < DECISION or len(found.terms) > 3:
        return False
    if found.text.endswith(":"):
        return "remember" in found.tags or found.words[-2] in ("rules", "constraints", "requirements")
    return "remember" in found.tags and found.terms <= _ANNOUNCING


_ANNOUNCING = terms_of(
    read_words("remember note keep bear mind important forget record write down later need")[0]
)


def judge(text: str) -> Statement:
    words, cues = read_words(text)
    tags, terms = frozenset(cues), terms_of(words)
    chatter = min(cues.count("chat"), 2) + 2 * ("idiom" in tags) + ("!" in text or "！" in text)
    kind, weight = _weigh(text, words, tags, terms, chatter) if terms else ("other", 0)
    return Statement(text, words, tags, terms, kind, weight if weight >= PLAIN else 0, chatter)


def _weigh(
    text: str, words: list[str], tags: frozenset[str], terms: frozenset[str], chatter: int
) -> tuple[str, int]:
    question = text[-1] in "?？"
    digits = bool(_DIGIT.search(text))
    exact = bool((digits and _EXACT.search(text)) or (("@" in text or "/" in text) and _LOCATOR.search(text)))
    # A sentence that rambles costs the room of several that do not.
    rambling = (len(text) > 160) + (len(text) > 240)
    if question and not (words[0] in ("can", "could", "would", "will") and "you" in words[1:2]):
        return "value", EXACT - 1 - rambling if exact else 0
    if question:
        # "Could you never use tables?" is an instruction.
        tags = frozenset(read_words(" ".join(words[2:]))[1])
        if not tags & {"rule", "remember", "callme"}:
            return "value", EXACT - 1 - rambling if exact else 0
    if "name" in tags or ("callme" in tags and _CALL_ME.search(text)) or _INTRODUCTION.search(text):
        return "name", NAME
    if "cannot" in tags or ("health" in tags and "self" in tags and not tags & {"maybe", "wish"}):
        return "constraint", CONSTRAINT - max(chatter - 1, 0) * 2
    if "rule" in tags:
        return "constraint", CONSTRAINT - max(chatter - 1, 0) * 3
    subject = _subject(words)
    verb = not _VERBS.isdisjoint(words) or ":" in text or "是" in text or "は" in text
    if exact or ("label" in tags and _labels_value(words, digits, verb, text)):
        return "value", EXACT - rambling - (chatter > 2)
    if "remember" in tags:
        return "other", EXACT - max(chatter - 1, 0) * 3 - ("you" in tags and chatter > 0) * 2
    proper = bool(_PROPER.search(text))
    specific = proper or digits or not _WHEN.isdisjoint(words)
    kind, weight = _by_cue(tags, subject, specific, proper, digits and verb)
    if not weight and _is_plain(text, words, tags, terms, subject):
        kind = "personal" if "self" in tags else "other"
        weight = PLAIN + specific + (subject in _OWNERS or (subject == "the" and verb))
    if not weight:
        return kind, 0
    # Emphasis alone is no sign of small talk in a sentence that names something.
    doubt = chatter - (specific and chatter == 1 and "!" in text)
    doubt += ("maybe" in tags) + ("you" in tags and kind != "constraint")
    doubt += subject in _POINTERS and not specific
    return kind, min(weight + ("aside" in tags), EXACT) - doubt - (doubt > 1) - rambling


def _by_cue(
    tags: frozenset[str], subject: str, specific: bool, proper: bool, figure: bool
) -> tuple[str, int]:
    if "named" in tags and proper:
        return "name", DECISION
    if "decision" in tags:
        return "decision", DECISION + specific
    if "must" in tags:
        return "constraint", DECISION + specific
    if "prefer" in tags or ("health" in tags and subject and "wish" not in tags):
        return "constraint", DECISION
    if "numbered" in tags and figure:
        return "value", DECISION
    if "goal" in tags:
        return "goal", PERSONAL + specific
    if "personal" in tags:
        return "personal", PERSONAL + specific
    if "change" in tags and specific:
        return "decision", PERSONAL
    if "do" in tags:
        return "decision", PERSONAL if specific else PLAIN
    if "wish" in tags:
        return "goal", PLAIN + specific
    return "other", 0


def _subject(words: list[str]) -> str:
    """The first word that is not a filler such as "oh, by the way"."""
    for index, word in enumerate(words):
        if word not in _FILLERS and word not in BREAKS and words[index : index + 2] != ["the", "way"]:
            return word
    return ""


def _labels_value(words: list[str], digits: bool, verb: bool, text: str) -> bool:
    """True of "my PIN is 4417" and "the password is tangerine", but not of "my code is slow"."""
    if not verb:
        return digits and not _OWNERS.isdisjoint(words)
    if digits and (not _OWNERS.isdisjoint(words) or _subject(words) not in _POINTERS):
        return True
    secrets = ("password", "passphrase", "passcode", "codeword", "codename", "username", "word", "phrase")
    if any(
        word in secrets and after in ("is", "for", ":") for word, after in zip(words, words[1:], strict=False)
    ):
        return True
    return "是" in text or bool(re.search(r"(?: is|:) [\"'“`]?[A-Z]\w", text))


def _is_plain(text: str, words: list[str], tags: frozenset[str], terms: frozenset[str], subject: str) -> bool:
    """A statement about the speaker or a named thing, which no cue marks."""
    if len(terms) < 2 or "ask" in tags or text.endswith(":"):
        return False
    if subject in _OWNERS or subject in ("i", "we", "the"):
        return True
    if UNSPACED_RUN.match(text):
        return "我的" in text or "我们的" in text
    named = subject not in COMMON and not subject.endswith("ing") and text[0].isupper()
    return named and ("self" in tags or not _VERBS.isdisjoint(words[1:4]))
