"""Dates that a query names, and the terms under which turns of those dates are indexed."""

import re
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from turnfold.text.calendar import MONTH_ABBREVIATIONS, MONTH_NUMBERS, WEEKDAYS

# These name a month only beside a day, a year or a word such as "in".
_ALSO_WORDS = frozenset({*MONTH_ABBREVIATIONS, "may", "march"})
_NAMED = re.compile(
    rf"\b(?:(?P<lead>in|during|of|last|since|early|late|mid) |(?P<before>\d\d?)(?:st|nd|rd|th)? (?:of )?)?"
    rf"(?P<month>{'|'.join(MONTH_NUMBERS)})\b\.?(?: (?P<after>\d\d?)(?:st|nd|rd|th)?\b)?"
    r"(?:,? ?(?P<year>\d{4})\b)?"
)
_ISO = re.compile(r"(?<!\d)(\d{4})[-/](\d\d?)(?:[-/](\d\d?))?(?!\d)")
_CJK = re.compile(r"(?:(\d{4})[年년] ?)?(\d\d?)[月월](?: ?(\d\d?)[日号일])?")
_YESTERDAY = re.compile(r"\byesterday\b|昨[天日]")
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "ten": 10}
_DAYS = {"day": 1, "week": 7, "month": 30}
_AGO = re.compile(rf"\b(\d{{1,3}}|{'|'.join(_COUNTS)}) ({'|'.join(_DAYS)})s? ago\b")
_LAST_WEEKDAY = re.compile(rf"\blast ({'|'.join(WEEKDAYS)})\b")
_MAX_PERIODS = 4


class Period(NamedTuple):
    """A day, or a whole month if `day` is 0; in any year if `year` is 0."""

    year: int
    month: int
    day: int

    def closeness(self, when: date) -> float:
        """From 0 to 1. People tell of a thing on the day or soon after, seldom before."""
        try:
            late = (when - date(self.year or when.year, self.month, self.day or 1)).days
        except ValueError:
            return 0
        if self.day:
            return 1 if 0 <= late <= 3 else 0.8 if late == -1 else 0.3 if -7 <= late <= 14 else 0
        return 0.9 if 0 <= late <= 31 else 0.3 if 0 <= late <= 45 else 0

    @property
    def term(self) -> str:
        return f"@{self.month}-{self.day}"


def date_terms(when: date) -> list[str]:
    return [Period(0, when.month, day).term for day in (0, when.day)]


def periods(text: str, today: date | None = None) -> list[Period]:
    """`text` is normalized."""
    found = [Period(*(int(part or 0) for part in parts)) for parts in _ISO.findall(text) + _CJK.findall(text)]
    for match in _NAMED.finditer(text):
        day = match["before"] or match["after"]
        if day or match["year"] or match["lead"] or match["month"] not in _ALSO_WORDS:
            found.append(Period(int(match["year"] or 0), MONTH_NUMBERS[match["month"]], int(day or 0)))
    if today:
        found += _counted_back(text, today)
    return [period for period in found if 1 <= period.month <= 12 and period.day <= 31][:_MAX_PERIODS]


def _counted_back(text: str, today: date) -> Iterator[Period]:
    spans = [(int(_COUNTS.get(count, count)) * _DAYS[unit], unit) for count, unit in _AGO.findall(text)]
    spans += [
        ((today.weekday() - WEEKDAYS.index(name)) % 7 or 7, "day") for name in _LAST_WEEKDAY.findall(text)
    ]
    for days, unit in [(1, "day"), *spans] if _YESTERDAY.search(text) else spans:
        then = date.fromordinal(max(1, today.toordinal() - days))
        yield Period(then.year, then.month, 0 if unit == "month" else then.day)
