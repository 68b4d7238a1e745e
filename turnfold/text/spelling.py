"""Near matches for error messages."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest(word: object, known: Iterable[str]) -> str:
    """A clause to follow the unknown word: its near match, or else all the choices."""
    choices = list(known)
    if near := get_close_matches(str(word).lower(), choices, n=1):
        return f"; did you mean {near[0]!r}"
    return f"; expected one of {', '.join(choices)}" if choices else ""
