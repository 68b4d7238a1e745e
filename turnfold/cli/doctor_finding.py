"""One line of `turnfold doctor`."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "warn", "fail", "skip"]
    detail: str
