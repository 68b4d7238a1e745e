"""Text without the characters that UTF-8 or Postgres cannot hold."""

import re

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def encodable(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def storable(text: str) -> str:
    """Replaces NUL and lone surrogates, which neither Postgres text nor a prompt can hold."""
    return encodable(text).replace("\0", "\ufffd") if _UNSTORABLE.search(text) else text
