"""Unicode normalization in linear time."""

import re
import unicodedata
from typing import Literal

# Python sorts a run of combining marks in quadratic time, and holds the GIL meanwhile. Unicode's stream-safe
# format allows 30 in a row. No mark is a word character, but two half-width kana signs decompose to marks.
_MAYBE_MARK = r"(?:[^\w\x00-\u02ff]|[\uff9e\uff9f])"
_FULL_RUN = re.compile(f"{_MAYBE_MARK}{{30}}(?={_MAYBE_MARK})")


def normal_form(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """As `unicodedata.normalize`, except that a longer run of marks is put in order 30 at a time."""
    cuts = [0, *(run.end() for run in _FULL_RUN.finditer(text))]
    ends = [*cuts[1:], len(text)]
    return "".join([unicodedata.normalize(form, text[a:b]) for a, b in zip(cuts, ends, strict=True)])
