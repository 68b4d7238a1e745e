"""Reads times as databases, programs and spreadsheets spell them, and refuses to guess.

General date parsers fill in a missing year, swap day and month row by row and read GMT+3 as UTC-3.
"""

import calendar
import re
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from turnfold.errors import InvalidFile
from turnfold.messages.turn import offset_of, zone_at
from turnfold.text.calendar import MONTHS
from turnfold.transfer.records import ReadOptions, Unreadable, broken, shown

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MICROSECOND = timedelta(microseconds=1)
_UNIX_SECONDS = (631_152_000, 4_102_444_800)  # 1990 to 2100: in this span the size tells the unit
_SHEET_DAYS = (32_874, 73_051)  # the same span as a spreadsheet counts it
_SHEET_EPOCH = datetime(1899, 12, 30)
_MAX_LENGTH = 200
_ORDERS = ("dmy", "mdy", "ymd")
_MONTH = {name[:size]: n for n, name in enumerate(MONTHS, 1) for size in (3, 4, 9)}
# Only abbreviations with one meaning: CST, IST and BST each have several.
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"msk": 3, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?|\d{8}T\d{4}.*")
_NUMBER = re.compile(r"\d{1,20}([.,]\d{1,20})?(e\+?\d{1,2})?")
_GROUPED = re.compile(r"\d{1,3}([,.' ])\d{3}(\1\d{3}){2,}([.,]\d+)?")
_CLOCK = re.compile(
    r"(?:(?<=\d)t|(?<![\d:+]))(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r" ?(?:(?P<half>[ap])\.?m\b\.?)? ?(?P<zone>[a-z]{1,4}\b)?"
    r" ?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?\b(?: [a-z]{3,4}$| ?\(.*\))?)?"
)
_FILLER = re.compile(r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|at|of)\b")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")


class Moment(NamedTuple):
    at: int | str | None = None  # microseconds since 1970, or the text of a date that must wait for `settle`
    offset: int = 0  # minutes east of UTC


def to_datetime(at: int, offset: int) -> datetime:
    return (EPOCH + timedelta(microseconds=at)).astimezone(zone_at(offset))


class Clock:
    """The times of one file. Any date in it may settle day and month for all."""

    def __init__(self, options: ReadOptions, notes: Counter[str]) -> None:
        try:
            self._zone = ZoneInfo(options.timezone) if options.timezone else None
        except (KeyError, ValueError, OSError):
            raise InvalidFile(
                f"{options.timezone!r} is not a time zone. Use a name like Europe/Oslo."
            ) from None
        self._notes = notes
        self._orders: set[str] = {options.date_order} if options.date_order else set(_ORDERS)
        self._settled_by = f"--date-order {options.date_order}"
        self._doubts: dict[tuple[str, str], tuple[str, int, str]] = {}
        self._only_dots = True

    def read(self, value: Any, source: str, line: int) -> Moment:
        if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in ("$date", "$numberLong"):
            return self.read(next(iter(value.values())), source, line)  # mongoexport
        text = "" if value is None else " ".join(str(value).split()).removeprefix("'")
        if not text:
            return Moment()
        readings = self._readings(text)
        if "" in readings:
            return self._instant(readings[""])
        if not (possible := self._orders & readings.keys()):
            raise Unreadable(
                f"the date {shown(text)} has day and month in another order than {self._settled_by}. "
                "Spell all dates one way, best as 2024-03-15."
            )
        if possible != self._orders:
            self._orders, self._settled_by = possible, f"{shown(text)} on line {line}"
        if len({readings[order] for order in possible}) == 1:
            return self._instant(readings[min(possible)])
        self._only_dots &= bool(re.match(r"\d+\.\d+\.", text))
        for pair in ((a, b) for a in possible for b in possible if a < b and readings[a] != readings[b]):
            self._doubts.setdefault(pair, (source, line, text))
        return Moment(text)

    def settle(self) -> None:
        """Raises unless the whole file leaves one reading for each date."""
        doubts = sorted(place for pair, place in self._doubts.items() if self._orders.issuperset(pair))
        if doubts and self._only_dots and "dmy" in self._orders:
            self._notes["Dates with dots were read as day.month.year (see --date-order)"] += 1
        elif doubts:
            source, line, text = doubts[0]
            readings = self._readings(text)
            choices = " or ".join(f"--date-order {o} for {readings[o].date()}" for o in sorted(self._orders))
            cause = f"the date {shown(text)} is ambiguous, and no other date in the file settles it."
            raise broken(source, line, f"{cause} Pass {choices}.")

    def settled(self, text: str) -> Moment:
        return self._instant(self._readings(text)[min(self._orders)])

    def _instant(self, moment: datetime) -> Moment:
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone or UTC)
            if self._zone is None:
                self._notes["Times without a zone were read as UTC (see --timezone)"] += 1
            elif moment.utcoffset() != moment.replace(fold=1).utcoffset():
                self._notes["Times in the hour of a clock change were given the offset before it"] += 1
        elif self._zone and not moment.utcoffset():
            # Unix time and UTC say when it was, but not where.
            moment = moment.astimezone(self._zone)
        return Moment((moment - EPOCH) // _MICROSECOND, offset_of(moment))

    def _readings(self, text: str) -> dict[str, datetime]:
        """Each possible moment under its date order, or the only one under the empty string."""
        try:
            readings = self._parse(text) if len(text) <= _MAX_LENGTH else {}
            if readings and all(1 < moment.year < 9999 for moment in readings.values()):
                return readings
        except (ValueError, ArithmeticError):
            pass
        raise Unreadable(
            f"{shown(text)} is not a date, or lacks its day, month or year. "
            "Write it like 2024-03-15 14:30:00, or as Unix time."
        )

    def _parse(self, text: str) -> dict[str, datetime]:
        if _ISO.fullmatch(text):
            try:
                return {"": datetime.fromisoformat(text)}
            except ValueError:
                pass
        text = text.lower().replace("\u2212", "-")
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        if _NUMBER.fullmatch(text):
            return {"": _from_number(text.replace(",", "."))}
        clock = _CLOCK.search(text)
        days = _days(f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text)
        if clock is None:
            return {order: datetime.combine(day, time()) for order, day in days.items()}
        hour = int(clock["hour"])
        if clock["half"]:
            if hour > 12:
                raise ValueError
            hour = hour % 12 + 12 * (clock["half"] == "p")
        part = int((clock["part"] or "").ljust(6, "0")[:6])
        of_day = time(hour, int(clock["minute"]), int(clock["second"] or 0), part)
        moments = {order: datetime.combine(day, of_day) for order, day in days.items()}
        return {order: at.replace(tzinfo=self._zone_of(clock, at)) for order, at in moments.items()}

    def _zone_of(self, clock: re.Match[str], moment: datetime) -> tzinfo | None:
        if clock["sign"]:
            offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
            return timezone(-offset if clock["sign"] == "-" else offset)
        if not (name := clock["zone"]):
            return None
        for local in (moment.replace(tzinfo=self._zone, fold=fold) for fold in (0, 1)):
            if local.tzname() == name.upper():
                return timezone(local.utcoffset() or timedelta())
        if name not in _ZONES:
            raise Unreadable(
                f"the time zone {name.upper()} is unknown or has several meanings. "
                "Name the zone that uses it, as in --timezone America/Chicago."
            )
        return timezone(timedelta(hours=_ZONES[name]))


def _from_number(text: str) -> datetime:
    if text.isdigit() and len(text) in (8, 12, 14) and text.startswith(("19", "20")):
        return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
    number = Decimal(text)
    if _SHEET_DAYS[0] <= number < _SHEET_DAYS[1]:
        return _SHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    for per_second in (1, 10**3, 10**6, 10**9):
        if _UNIX_SECONDS[0] <= number / per_second < _UNIX_SECONDS[1]:
            if "e" in text and len(number.as_tuple().digits) < 8:
                raise Unreadable(
                    f"the time {text.upper()} has lost its last digits, as happens in a spreadsheet. "
                    "Import the original dump."
                )
            return EPOCH + round(number * 10**6 / per_second) * _MICROSECOND
    raise ValueError


def _days(text: str) -> dict[str, date]:
    words = re.findall(r"[^\s,./年月日-]+", _FILLER.sub(" ", _ORDINAL.sub("", text)))
    numbers = [word for word in words if word.isdigit()]
    if len(words) != 3:
        return {}
    if len(numbers) == 2 and (month := next((_MONTH[word] for word in words if word in _MONTH), None)):
        day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
        found = {"": _day(year, month, day)}
    elif len(numbers) != 3:
        return {}
    elif len(words[0]) == 4:
        found = {"": _day(words[0], int(words[1]), words[2])}
    else:
        first, second, third = words
        found = {"dmy": _day(third, int(second), first), "mdy": _day(third, int(first), second)}
        if len(first) == len(second) == len(third) == 2:
            found["ymd"] = _day(first, int(second), third)
    return {order: day for order, day in found.items() if day}


def _day(year: str, month: int, day: str) -> date | None:
    full = int(year) + (len(year) == 2) * (2000 if int(year) < 70 else 1900)
    valid = len(year) in (2, 4) and 1 <= month <= 12 and 1 <= int(day) <= calendar.monthrange(full, month)[1]
    return date(full, month, int(day)) if valid else None
