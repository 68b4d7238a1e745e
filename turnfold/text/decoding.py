"""Decodes text files as people save them: with a byte order mark, as UTF-16 or with CRLF."""

import codecs

from turnfold.errors import InvalidFile

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Without a mark, the zero bytes of the first characters tell the width and the byte order.
_ZEROS = {
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
    (False, True, False, True): "utf-16-le",
    (True, False, True, False): "utf-16-be",
}


def detect_encoding(head: bytes) -> str:
    """The codec for a file that begins with these bytes. The codec drops the mark, if there is one."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    return _ZEROS.get(tuple(byte == 0 for byte in head[:4]), "utf-8")  # type: ignore[arg-type]


def decode_text(data: bytes, name: str) -> str:
    """The text of the file called `name`, with plain newlines. Raises InvalidFile instead of guessing."""
    encoding = detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = bytes(error.object[: error.start]).decode(encoding, "replace").count("\n") + 1
        label = encoding.removesuffix("-sig").upper()
        raise InvalidFile(f"{name}, line {line}: this is not {label} text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
