"""Finds passwords, keys and card numbers, so that facts and summaries can leave them out."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence

from turnfold.memory.words import COMMON, WordList, plain_words, terms_in
from turnfold.text.lists import word_set
from turnfold.text.scripts import CHINESE_JAPANESE

MASK = "[secret]"

_MOST_KNOWN = 64
_MOST_DIGESTS = 16
_NEARBY = 100  # characters after a secret's name in which its value may stand
_PHRASES = (
    "mot de passe",
    "seed phrase",
    "recovery phrase",
    "security code",
    "código de seguridad",
    "social security number",
)
_NAMES = (
    *sorted(word_set("facts", "secrets"), key=lambda name: (-len(name), name)),
    *_PHRASES,
    "card pin",
    "bank pin",
    "atm pin",
)
_KEY_NAMES = tuple(sorted(word_set("facts", "keys")))
# A name that holds another need not be searched for.
_HINTS, _KEY_HINTS = (
    [name for name in names if not any(other in name for other in names if other != name)]
    for names in (_NAMES, _KEY_NAMES)
)
_NOT_SECRETS = COMMON | word_set("facts", "about_secrets")
_NOT_SECRET_TERMS = terms_in(" ".join(_NOT_SECRETS | word_set("facts", "yes_or_no")))

_NAME = "|".join(
    name if len(name) > 3 or not name.isascii() else rf"(?<![a-z]){name}(?![a-z])" for name in _NAMES
)
_ANY_NAME = re.compile(_NAME, re.IGNORECASE)
_LINK = r"""(?:(?:'s|\ (?:is|was|will\ be|to|es|a|ist|lautet|auf|est|é|[-–—]))
    (?:\ (?:now|still|ahora|jetzt))?:?\s
    |["'*]{0,2}\ ?[:=：]|[是为は]|改成)"""
_VALUE = rf"""[\s*]{{0,4}}(?P<value>"[^"\n]{{3,120}}"|'[^'\n]{{3,120}}'|“[^”\n]{{3,120}}”|`[^`\n]{{3,120}}`
    |[^\s，。；！{CHINESE_JAPANESE}]{{3,200}})"""
_OF = r"(?:\ (?:for|of|on|to|de|del|para|für|zum|vom)(?:\ [\w'@.-]{1,40}){1,4}?)?"
_AFTER_NAME = re.compile(
    rf"(?P<name>{_NAME})(?:{_OF}(?P<link>{_LINK})|\ |(?<![a-z])){_VALUE}", re.VERBOSE | re.IGNORECASE
)
_AFTER_KEY = re.compile(rf"(?:{'|'.join(_KEY_NAMES)}){_OF}{_LINK}{_VALUE}", re.VERBOSE | re.IGNORECASE)
_LOGIN_NAMES = tuple(sorted(word_set("facts", "logins")))
_AFTER_LOGIN = re.compile(rf"\b(?:{'|'.join(_LOGIN_NAMES)}){_OF}{_LINK}", re.VERBOSE | re.IGNORECASE)
_SETTING = re.compile(r"""_(?:PASS|PWD|SECRET|TOKEN|KEY) ?= ?["']?([^\s"'$<{][^\s"']{3,200})""")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----([\w+/=\s\\]{16,8000})")
_TOKEN = re.compile(r"[!-~]{4,200}")
# Letters mixed with digits or signs, unlike a code, an address, a measure or a word with a hyphen.
_MADE_UP = re.compile(r"(?!.*(?:@.*\.|/|^\d+-?[a-z]+$))(?=.*[a-z])(?=.*(?:\d|\w[!#$%&*@^+]\w)).{6,64}")
_SENTENCE_END = re.compile(r"[.!?] (?![Ii]t(?:'s| is) |The new one)|[。！？\n]")
_LABELS = WordList("labels")
_LIKE_A_CODE = re.compile(r"[a-z]{1,4}\d{0,4}-[\d-]+")
# Three digits that end a clause, or follow the card's expiry date.
_SECURITY_CODE = re.compile(
    r"(?<![\w$€£/.,:-])\d{3}(?![\w$€£/:-]|[.,]\d| [\w€$])|(?:(?<=/\d\d, )|(?<=/\d\d ))\d{3}\b", re.ASCII
)
_ASKING = re.compile(
    r"(?i)\b(?:what|which|enter|provide|give|send|tell|type|share|cu[aá]l|wie|lautet)\b|什么|多少|输入|提供"
)
_BEFORE_NAME = re.compile(
    rf"(?<!\S)(?P<value>\S{{4,80}}) (?:is|as|es|ist|als) (?:my|the|our|mi|mein) (?:\w{{1,20}} )?(?:{_NAME})",
    re.IGNORECASE,
)
_REST_OF_PHRASE = re.compile(r"(?: (?!and |but )[^\W\d]{2,20}){1,24}")
_LONG_RUN = re.compile(r"[\w.+/=-]{16,4000}", re.ASCII)
_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:[spr]k[-_](?=[\w-]{0,200}[\dA-Z])|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|A[KS]IA|AIza|eyJ)"
    r"[\w.+/=-]{12,}"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-z][A-Z].*[a-z][A-Z].*[a-z][A-Z])[\w+=-]{32,}")
_IN_CONTEXT = re.compile(r"://[^\s:/@]{0,64}:([^\s@/]{1,200})@|Bearer ([\w.+/=-]{12,4000})")
_CARD = re.compile(
    r"(?<![\w-])[2-6]\d{3}(?:([ -]?)\d{4}\1\d{4}\1\d{4}(?:\1\d{3})?|([ -]?)\d{6}\2\d{4,5})(?![\d-])", re.ASCII
)
_CARD_NAME = re.compile(r"(?i)card|visa|amex|tarjeta|karte|卡")
_OTHER_NUMBER = re.compile(r"(?i)order|tracking|imei|invoice|serial|pedido|bestell|单")
_FOUR_DIGITS = re.compile(r"\d{4}")


def secrets_in(text: str) -> set[str]:
    return {value for value in _candidates(text) if len(value) >= 3 and MASK not in value}


def masked(text: str, known: Collection[str] = ()) -> str:
    """Without the secrets that its own wording shows, or that are `known` from other text."""
    values = sorted({*secrets_in(text), *(value for value in known if value in text)}, key=len, reverse=True)
    if len(values) > _MOST_KNOWN:
        return MASK  # a list of credentials
    for value in values:
        currency = "$€£" * value.isdigit()
        text = re.sub(rf"(?<![A-Za-z0-9{currency}]){re.escape(value)}(?![A-Za-z0-9])", MASK, text)
    return text


def asks_for_a_secret(question: str) -> bool:
    return bool(_ANY_NAME.search(question))


def answered_with(question: str, answer: str) -> Iterator[str]:
    """The secrets in an answer, which only its question shows to be such."""
    if not asks_for_a_secret(question):
        return
    yield from _made_up(answer)
    # "What is your password?" asks for one, and "When did you change your password?" does not.
    if _ASKING.search(question) and _ANY_NAME.search(question[-24:]):
        words = [word for word in map(_bare, answer.split()) if terms_in(word) - _NOT_SECRET_TERMS]
        yield from (word for word in words if len(words) == 1 and len(word) >= 3)


def with_digests(digests: Sequence[str], secrets: Collection[str]) -> tuple[str, ...]:
    """Plain words are left out, as they will come up again in their plain sense."""
    new = sorted(_digest(secret) for secret in secrets if _MADE_UP.fullmatch(secret))
    return tuple(dict.fromkeys([*digests, *new]))[-_MOST_DIGESTS:]


def repeated_in(text: str, digests: Collection[str]) -> Iterator[str]:
    return (value for value in (_made_up(text) if digests else ()) if _digest(value) in digests)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode("utf-8", "replace")).hexdigest()[
        :6
    ]  # short, so that many guesses fit


def _made_up(text: str) -> set[str]:
    values = {_bare(token.strip("(*")) for token in _TOKEN.findall(text) if not token.isalpha()}
    return set(filter(_MADE_UP.fullmatch, values))


def _candidates(text: str) -> Iterator[str]:
    lower = text.lower()
    if any(map(lower.__contains__, _HINTS)) and _ANY_NAME.search(text):
        yield from _named(text)
    if any(map(lower.__contains__, _LOGIN_NAMES)):
        yield from (value for login in _AFTER_LOGIN.finditer(text) for value in _made_up_after(login))
    if any(map(lower.__contains__, _KEY_HINTS)):
        values = (_bare(match["value"]) for match in _AFTER_KEY.finditer(text))
        yield from (value for value in values if len(value) >= 10 and any(map(str.isdigit, value)))
    for run in _LONG_RUN.findall(text):
        if key := _KEY.search(run) or _RANDOM.fullmatch(run.rstrip(".")):
            yield key[0].rstrip(".")
    if "=" in text:
        yield from (_bare(match[1]) for match in _SETTING.finditer(text))
    if "PRIVATE KEY" in text:
        yield from (run for key in _PRIVATE_KEY.findall(text) for run in _LONG_RUN.findall(key))
    if "://" in text or "Bearer " in text:
        yield from (match[1] or match[2] for match in _IN_CONTEXT.finditer(text))
    if _FOUR_DIGITS.search(text):
        for card in filter(_is_card, _CARD.finditer(text)):
            yield from (card[0], *_SECURITY_CODE.findall(_nearby(card)))


def _named(text: str) -> Iterator[str]:
    for match in _AFTER_NAME.finditer(text):
        value = _bare(match["value"])
        is_word = value.replace("-", "").isalpha() and match["value"][0].isalpha()
        rest = _REST_OF_PHRASE.match(text, match.end()) if is_word and value == match["value"] else None
        may_be_a_phrase = rest and match["link"] and value.lower() not in COMMON
        if rest and may_be_a_phrase and ("phrase" in match["name"].lower() or _is_word_salad(rest[0])):
            yield value + rest[0]
        elif is_word and value.lower() in _NOT_SECRETS:
            continue
        elif is_word and not match["link"]:
            yield from [value] * (value.istitle() and value != match["value"])  # "user ada, password Tulip."
        elif not (rest and match["link"].strip() in ("to", "a", "-")):  # "a password to access my account"
            is_phrase = rest and len(more := rest[0].lower().split()) <= 4 and _NOT_SECRETS.isdisjoint(more)
            yield from (value, value + rest[0]) if rest and is_phrase else (value,)
    for name in _ANY_NAME.finditer(text):
        yield from _made_up_after(name)
    values = (_bare(match["value"]) for match in _BEFORE_NAME.finditer(text))
    yield from (value for value in values if not value.isalpha())


def _is_word_salad(text: str) -> bool:
    words = text.lower().split()
    return 3 <= len(words) <= 6 and _NOT_SECRETS.isdisjoint(words)


def _nearby(match: re.Match[str]) -> str:
    return _SENTENCE_END.split(match.string[match.end() : match.end() + _NEARBY], 1)[0]


def _made_up_after(name: re.Match[str]) -> Iterator[str]:
    rest = _nearby(name)
    values = _made_up(rest if name[0][-1].isspace() else rest.partition(" ")[2])
    for value in values:
        before = plain_words(rest.partition(value)[0])[-1:]  # "my password for order qx7-4418"
        if not (_LIKE_A_CODE.fullmatch(value) and _LABELS.is_in("", before)):
            yield value


def _bare(value: str) -> str:
    return value.rstrip(".,;!?)}*").strip("\"'“”`")


def _is_card(card: re.Match[str]) -> bool:
    before = card.string[max(card.start() - 30, 0) : card.start()]
    if _CARD_NAME.search(before):
        return True
    digits = [int(digit) for digit in card[0] if digit.isdigit()]
    # The last three of 19 may be its security code.
    return (_has_checksum(digits) or _has_checksum(digits[:16])) and not _OTHER_NUMBER.search(before)


def _has_checksum(digits: list[int]) -> bool:
    return (sum(digits[::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])) % 10 == 0
