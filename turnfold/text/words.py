"""Brings the different spellings and forms of a word together. Stored index terms depend on these rules."""

import re
import threading

import Stemmer

from turnfold.text.lists import base_forms
from turnfold.text.normal_forms import normal_form
from turnfold.text.scripts import MARKS

_MARK = re.compile(f"[{MARKS}]")
_IRREGULAR = base_forms("english", "irregular")
_SHORTEST_STEM, _LONGEST_STEM, _ENDING = 4, 6, 2  # characters, of a word that is not ASCII

_local = threading.local()  # a stemmer holds state, so threads cannot share one


def normalize(text: str) -> str:
    """Without case, accents, width variants or Arabic's stretching. Turkish ı is i, since both become I."""
    if text.isascii():
        return text.lower()
    bare = _MARK.sub("", normal_form("NFKD", text))
    return normal_form("NFC", bare).casefold().replace("’", "'").replace("ı", "i").replace("ـ", "")


def stem(word: str) -> str:
    """`word` is normalized. One that holds anything but letters stays as it is."""
    if not word.isalpha():
        return word
    if not word.isascii():
        # Cutting the ending off works nearly as well as a stemmer, and needs no guess at the language.
        return word[: max(_SHORTEST_STEM, min(len(word) - _ENDING, _LONGEST_STEM))]
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english", 0)
    return str(_local.stemmer.stemWord(_IRREGULAR.get(word, word)))
