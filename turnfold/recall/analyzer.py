"""Names the rules that turn text into an index, so that an index made by other rules can be recognized."""

import zlib
from functools import cache
from importlib.metadata import version

from turnfold.formats import READER_VERSION
from turnfold.text.lists import entries

# Raise this when a change to the code makes `postings.encode` give other bytes for the same turns.
RULES = 3
_LISTS = ("calendar", "english", "traits")
_ENCODER = "+"


@cache
def analyzer() -> str:
    """Such as `rules1-reader2-stemmer3.1.0-lists0a1b2c3d`. The lists' comments do not count."""
    lists = "\n".join(f"{file} {name}: {words}" for file in _LISTS for name, words in entries(file).items())
    checksum = zlib.crc32(lists.encode())
    return f"rules{RULES}-reader{READER_VERSION}-stemmer{version('PyStemmer')}-lists{checksum:08x}"


def with_encoder(encoder: str | None) -> str:
    """What a worker records, so that a new encoder makes indexes outdated as new rules do."""
    return f"{analyzer()}{_ENCODER}{encoder}" if encoder else analyzer()


def split(recorded: str | None) -> tuple[str, str]:
    """The analyzer and the encoder. Either may be empty."""
    words, _, encoder = (recorded or "").partition(_ENCODER)
    return words, encoder
