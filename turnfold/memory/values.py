"""What is a pattern: codes, amounts, times, dates and names."""

import re
from collections import defaultdict
from typing import NamedTuple

from turnfold.memory.words import COMMON, UNSPACED_RUN
from turnfold.text.calendar import MONTH_NUMBERS, MONTHS, WEEKDAYS
from turnfold.text.lists import word_set
from turnfold.text.scripts import HAN
from turnfold.text.words import normalize

_DIGIT = re.compile(r"\d")
_MONTH = f"(?i:{'|'.join(MONTH_NUMBERS)})"
_DATE = re.compile(rf"\d(?:st|nd|rd|th)?(?: of)? {_MONTH}\b|\b{_MONTH}\.? \d\d?(?!\d)|\d月\d|\d/\d\d?/\d\d")
_AMOUNT = r"""[$€£¥₹]\s?\d|\d\s?[$€£¥₹元块円万]|\d,\d{3}|\b(?:USD|EUR|GBP|NOK|SEK|CHF)\s?\d
    |\dk?\s?(?i:dollars|euros?|pounds|usd|eur|gbp|chf|nok|sek|kroner|kr|yen|reais|pesos|rupees|bucks)\b"""
_CODE = r"""\d{5}|\#\d{3}|\b[A-Z]{1,8}[-_]?\d{2}|\b[A-Z]{1,8}\d[-A-Z]|\b\d{1,8}-?[A-Z]{2,8}[-\d]
    |\b[A-Za-z]{2,20}[-_]\d{2}|\b[A-Za-z]{1,12}\d{1,8}[A-Za-z]{1,8}\d|\b[A-Za-z]{2,20}\d{3}|\b\d{3}-\d{3}
    |_\d{3}"""
_PHONE = r"\d(?:[ ().-]{0,2}\d){6}"
_ADDRESS = r"""\b\d{1,5}[A-Za-z]?,?\s(?:[A-Z][\w'.]{1,20}\s){1,3}
        (?:St|Street|Rd|Road|Ave|Avenue|Lane|Ln|Drive|Way|Blvd|Boulevard|Court|Place|Square|Terrace|Close|Row)\b
    |(?:stra(?:ß|ss)e|weg|platz|gata|gatan|gate|veien|straat)\s\d|\b(?:[Rr]ua|[Rr]ue|[Cc]alle|Avenida|Via)\s
    |[路街]\d"""
_FLAGS = re.VERBOSE | re.ASCII
_EXACT = re.compile(rf"{_AMOUNT}|{_CODE}|{_PHONE}|{_ADDRESS}|\d\d-\d\d-\d|\d\.\d\d?\d?\.\d\d?\d?\.\d", _FLAGS)
_LOCATOR = re.compile(r"\w@[\w-]{1,63}\.\w|https?://\w|(?<!\S)[~.]?/[\w.-]{1,60}/\w")
AMOUNT, CODE = re.compile(_AMOUNT, _FLAGS), re.compile(_CODE, _FLAGS)
CONTACTS = {
    "address": re.compile(_ADDRESS, _FLAGS),
    "phone": re.compile(_PHONE),
    "email": re.compile(r"\w@[\w-]{1,63}\.\w"),
}

_TOKEN = re.compile(r"[$€£¥₹]?\w+(?:[@.:/'’+,-]\w+)*[$€£¥₹]?|[$€£¥₹,.?!]")
_CLOCK_TIME = re.compile(r"\d\d?(?::\d\d|(?::\d\d)?[ap]\.?m|h)")
_DAY_NUMBER = re.compile(r"\d\d?(?:st|nd|rd|th)|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}")
_NUMERAL = r"[\d一二两三四五六七八九十百千万]{1,12}"
_UNSPACED_VALUE = re.compile(
    rf"(?P<time>(?:[上下中]午|[早晚]上)?{_NUMERAL}[点時](?:半|{_NUMERAL}分?)?)"
    rf"|(?P<date>{_NUMERAL}月{_NUMERAL}[日号]|(?:周|星期).|[今明后]天)|(?P<amount>{_NUMERAL}[元块円])"
    rf"|(?P<name>(?:(?<=[到去叫是成为])|(?<=[^现]在))(?!{_NUMERAL}|[上下中]午|周|星期|[今明后]天|[在是到])[{HAN}][{HAN}\d]{{1,20}})"
)
_NUMBERS, _CLOCK, _CURRENCIES, _PLACES = (
    word_set("facts", name) for name in ("numbers", "clock", "currencies", "places")
)
_CURRENCIES |= frozenset("$€£¥₹")
_DAYS = word_set("facts", "days") | {*WEEKDAYS, *MONTHS} - {"may"}
_TELLING = _NUMBERS | _CLOCK | _CURRENCIES | _DAYS
_NO_VALUE = (COMMON | frozenset(".?!")) - _TELLING
_GREETINGS = frozenset({"hi", "hey", "hello", "thanks"})
_BEFORE_NOUN = word_set("facts", "articles") | word_set("facts", "owners")


class Particulars(NamedTuple):
    """A sentence, as the values that could be swapped for others, and the rest."""

    values: dict[str, set[str]]  # by sort: name, noun, time, date, amount, number, code or email
    rest: str


def is_exact(text: str) -> bool:
    """Whether it holds a code, an amount, a date, a long number or an address of any kind."""
    if ("@" in text or "/" in text) and _LOCATOR.search(text):
        return True
    return bool(_DIGIT.search(text) and (_EXACT.search(text) or _DATE.search(text)))


def particulars(text: str) -> Particulars:
    values: dict[str, set[str]] = defaultdict(set)

    def take(match: re.Match[str]) -> str:
        values[str(match.lastgroup)].add(match[0])
        return " "

    if not text.isascii():
        text = UNSPACED_RUN.sub(r" \g<0> ", _UNSPACED_VALUE.sub(take, text))
    tokens = _TOKEN.findall(text)
    plain = ["", "", *map(str.lower if text.isascii() else normalize, tokens), "", "", ""]
    rest, last_sort, last = [], None, ""
    for at, token in enumerate(tokens):
        word = plain[at + 2]
        if word in _NO_VALUE or (
            token == word and word.isalpha() and word not in _TELLING and plain[at + 1] not in _PLACES
        ):
            rest.append(token)
            last_sort = None
            continue
        sort = _sort(token, word, plain[at : at + 2], plain[at + 3 : at + 6])
        if sort == "name" and last_sort == "noun":
            sort = "noun"
        if sort and sort == last_sort:  # "New York" is one value
            values[sort].discard(last)
            word = f"{last} {word}"
        if sort:
            values[sort].add(word)
        # A capital after an article may be any German noun, so it stays part of the subject.
        if sort in (None, "noun") and word not in _CLOCK and word not in _CURRENCIES:
            rest.append(token)
        last_sort, last = sort, word
    return Particulars(dict(values), " ".join(rest))


def _sort(token: str, word: str, before: list[str], after: list[str]) -> str | None:
    if word in _NUMBERS or (not word.isalpha() and _DIGIT.search(word)):
        return _sort_of_number(token, word, before, after)
    if word in COMMON or word in _CURRENCIES or not word[:1].isalpha():
        return None
    if "@" in word:
        return "email"
    if word in _DAYS:
        return "date"
    if word in _CLOCK:
        return "time" if word in ("noon", "midnight") else None
    if token[0].isupper() and before[1] not in ("", ".", "?", "!") and not word.startswith("i'"):
        if before[1] in _GREETINGS or (before[1] == "," and after[0] in ("!", "?")):
            return None  # someone who is addressed
        return "noun" if before[1] in _BEFORE_NOUN else "name"
    ends_clause = after[0] in ("", ",", ".", "?", "!", "instead", "please")
    return "name" if before[1] in _PLACES and ends_clause else None  # written without its capital


def _sort_of_number(token: str, word: str, before: list[str], after: list[str]) -> str | None:
    if "@" in word:
        return "email"
    if not _CURRENCIES.isdisjoint((word[0], word[-1], before[1], after[0])):
        return "amount"
    if _CLOCK_TIME.fullmatch(word) or after[0] in _CLOCK or before[1] in _CLOCK - {"am"}:
        return "time"
    if before[0] in ("quarter", "half") or (after[:2] == ["in", "the"] and after[2] in _CLOCK):
        return "time"
    if _DAY_NUMBER.fullmatch(word) or before[1] in MONTH_NUMBERS or after[0] in MONTH_NUMBERS:
        return "date"
    if CODE.search(token):
        return "code"
    return None if word == "one" else "number"
