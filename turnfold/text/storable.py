"""Text without the characters that UTF-8 or Postgres cannot hold."""


def encodable(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def storable(text: str) -> str:
    """Replaces NUL and lone surrogates, which neither Postgres text nor a prompt can hold."""
    # A regular expression would hold the GIL several times as long.
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            text = encodable(text)
    return text.replace("\0", "\ufffd") if "\0" in text else text
