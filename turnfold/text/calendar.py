"""English names of months and weekdays, in lower case. The standard library's follow the locale."""

from turnfold.text.lists import entries

MONTHS = tuple(entries("calendar")["months"].split())
WEEKDAYS = tuple(entries("calendar")["weekdays"].split())
MONTH_NUMBERS = {name: n for n, month in enumerate(MONTHS, 1) for name in (month, month[:3])} | {"sept": 9}
MONTH_ABBREVIATIONS = tuple(name for name in MONTH_NUMBERS if name not in MONTHS)
