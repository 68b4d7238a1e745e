"""Reads the word lists in data/. An entry is `name: words`, and goes on over the indented lines after it."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

_ENTRY = re.compile(r"^([^#\s][^:\n]*):(.*(?:\n .*)*)", re.MULTILINE)


@cache
def entries(file: str) -> Mapping[str, str]:
    text = (files("turnfold.text") / "data" / f"{file}.txt").read_text(encoding="utf-8")
    return {name: " ".join(words.split()) for name, words in _ENTRY.findall(text)}


def word_set(file: str, name: str) -> frozenset[str]:
    return frozenset(entries(file)[name].split())


def base_forms(file: str, name: str) -> dict[str, str]:
    """Reads groups such as `go/went/gone`, as a map from each later word to the first."""
    groups = (group.split("/") for group in entries(file)[name].split())
    return {form: base for base, *forms in groups for form in forms}
