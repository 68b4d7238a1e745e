"""Finds passwords, keys and card numbers, so that facts and summaries can leave them out."""

import re
from collections.abc import Collection, Iterator

from turnfold.memory.words import COMMON
from turnfold.text.lists import word_set
from turnfold.text.scripts import CHINESE_JAPANESE

MASK = "[secret]"

_MOST_KNOWN = 64
_PHRASES = ("mot de passe", "seed phrase", "recovery phrase", "security code", "social security number")
_NAMES = (
    *sorted(word_set("facts", "secrets"), key=lambda name: (-len(name), name)),
    *_PHRASES,
    "card pin",
    "bank pin",
    "atm pin",
)
_KEY_NAMES = tuple(sorted(word_set("facts", "keys")))
_NOT_SECRETS = COMMON | word_set("facts", "about_secrets")

_NAME = "|".join(map(re.escape, _NAMES))
_LINK = r"""(?:\ (?:is|was|to|es|a|ist|lautet|auf|est|é)(?:\ (?:now|still|ahora|jetzt))?:?\s
    |["'*]{0,2}\ ?[:=：]|[?？.。:]\]|[是为は]|改成)"""
_VALUE = rf"""[\s*]{{0,4}}(?P<value>"[^"\n]{{3,120}}"|'[^'\n]{{3,120}}'|“[^”\n]{{3,120}}”|`[^`\n]{{3,120}}`
    |[^\s，。；！{CHINESE_JAPANESE}]{{3,200}})"""
_OF = r"(?:\ (?:for|of|on|to|de|del|para|für|zum|vom)(?:\ [\w'@.-]{1,40}){1,4}?)?"
_ASKED = r"(?:[^\[\]\n]{1,60}(?=[?？.。:]\]))?"
_AFTER_NAME = re.compile(
    rf"(?P<name>{_NAME})(?:s?{_OF}{_ASKED}(?P<link>{_LINK})|\ |(?<![a-z])){_VALUE}",
    re.VERBOSE | re.IGNORECASE,
)
_AFTER_KEY = re.compile(
    rf"(?:{'|'.join(_KEY_NAMES)}){_OF}{_ASKED}{_LINK}{_VALUE}", re.VERBOSE | re.IGNORECASE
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
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", MASK, text)
    return text


def _candidates(text: str) -> Iterator[str]:
    lower = text.lower()
    if any(name in lower for name in _NAMES):
        yield from _named(text)
    if any(name in lower for name in _KEY_NAMES):
        values = (_bare(match["value"]) for match in _AFTER_KEY.finditer(text))
        yield from (value for value in values if len(value) >= 10 and any(map(str.isdigit, value)))
    for run in _LONG_RUN.findall(text):
        if key := _KEY.search(run) or _RANDOM.fullmatch(run.rstrip(".")):
            yield key[0].rstrip(".")
    if "://" in text or "Bearer " in text:
        yield from (match[1] or match[2] for match in _IN_CONTEXT.finditer(text))
    if _FOUR_DIGITS.search(text):
        yield from (card[0] for card in _CARD.finditer(text) if _is_card(card))


def _named(text: str) -> Iterator[str]:
    for match in _AFTER_NAME.finditer(text):
        value = _bare(match["value"])
        is_word = value.replace("-", "").isalpha() and match["value"][0].isalpha()
        rest = _REST_OF_PHRASE.match(text, match.end()) if is_word and value == match["value"] else None
        if rest and match["link"] and "phrase" in match["name"].lower() and value.lower() not in COMMON:
            yield value + rest[0]
        elif is_word and (not match["link"] or value.lower() in _NOT_SECRETS):
            continue
        elif not (rest and match["link"].strip() in ("to", "a")):  # "a password to access my account"
            yield value
    values = (_bare(match["value"]) for match in _BEFORE_NAME.finditer(text))
    yield from (value for value in values if not value.isalpha())


def _bare(value: str) -> str:
    return value.rstrip(".,;!?)}*").strip("\"'“”`")


def _is_card(card: re.Match[str]) -> bool:
    before = card.string[max(card.start() - 30, 0) : card.start()]
    if _CARD_NAME.search(before):
        return True
    digits = [int(digit) for digit in reversed(card[0]) if digit.isdigit()]
    checksum = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return checksum % 10 == 0 and not _OTHER_NUMBER.search(before)
