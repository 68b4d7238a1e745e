"""What an image or a file costs, by its provider's published rule. docs/formats.md lists the rules."""

import base64
import binascii
import io
import math
import re
import zlib
from typing import Any, NamedTuple

UNKNOWN_SIZE = {"image": 1600, "file": 3000, "audio": 1500, "video": 3000}

_HEAD_BYTES = 192 * 1024  # a JPEG gives its size after its thumbnail and colour profile
_IMAGE_MARKS = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")
_GEMINI_IMAGE = {"low": 280, "medium": 560, "ultra_high": 2240}
_GEMINI_PAGE = {"low": 280, "high": 1120}
_PAGE_TOKENS = 2300  # its text, and an image of it
_TEXT_BYTES_PER_TOKEN = 3
_PAGE = re.compile(rb"/Type\s{0,4}/Page(?![a-zA-Z])")
_PACKED_OBJECTS = re.compile(rb"/ObjStm.{0,200}?stream\r?\n", re.DOTALL)
_MOST_UNPACKED, _MOST_PACKS, _PACK_BYTES = 16 * 2**20, 2000, 2**16


class Media(NamedTuple):
    kind: str  # a key of UNKNOWN_SIZE
    data: Any = None  # base64 or a URL; a data URL is read
    provider: str | None = None  # openai, claude or gemini, where the shape tells
    detail: Any = None  # the resolution asked for
    mime: str = ""

    @classmethod
    def of_mime(cls, mime: Any, data: Any, provider: str | None = None, detail: Any = None) -> "Media":
        if not isinstance(mime, str):
            mime = data[5:40] if isinstance(data, str) and data.startswith("data:") else ""
        kind = mime.partition("/")[0]
        return cls(kind if kind in UNKNOWN_SIZE else "file", data, provider, detail, mime)

    @property
    def tokens(self) -> int:
        known = self._image() if self.kind == "image" else self._file() if self.kind == "file" else 0
        return known or UNKNOWN_SIZE[self.kind]

    def _image(self) -> int:
        gemini = _GEMINI_IMAGE.get(str(self.detail), 1120)
        if self.provider == "gemini":
            return gemini
        size = _image_size(_decoded(self.data, _HEAD_BYTES)) or (self.detail == "low" and (512, 512))
        if not size:
            return 0
        claude = _patches(*size, side=28, longest=2576, most=4784)
        longest, most = (512, 256) if self.detail == "low" else (6000, 10_000)
        if self.detail == "high" or self.provider is None:
            longest, most = 2048, 2500
        openai = math.ceil(1.2 * _patches(*size, side=32, longest=longest, most=most))
        return {"claude": claude, "openai": openai, None: max(claude, openai, gemini)}[self.provider]

    def _file(self) -> int:
        data = _decoded(self.data)
        if data.startswith(b"%PDF"):
            page = _GEMINI_PAGE.get(str(self.detail), 560) if self.provider == "gemini" else _PAGE_TOKENS
            return page * _pages(data)
        is_text = self.mime.startswith(("text/", "application/json"))
        return math.ceil(len(data) / _TEXT_BYTES_PER_TOKEN) if is_text else 0


def _decoded(data: Any, most: int | None = None) -> bytes:
    """Empty unless the data is inline."""
    if not isinstance(data, str):
        return b""
    start = data.find(";base64,", 0, 200) + 8 if data.startswith("data:") else 0
    if ":" in data[start : start + 16]:
        return b""
    try:
        return base64.b64decode(data[start : most and start + most // 3 * 4] + "==", b"-_")
    except (binascii.Error, ValueError):
        return b""


def _image_size(head: bytes) -> tuple[int, int] | None:
    if not head.startswith(_IMAGE_MARKS):
        return None
    import imagesize

    width, height = imagesize.get(io.BytesIO(head))
    return (width, height) if min(width, height) > 0 else None


def _patches(width: int, height: int, *, side: int, longest: int, most: int) -> int:
    scale = min(1, longest / max(width, height))
    return min(most, math.ceil(round(width * scale, 3) / side) * math.ceil(round(height * scale, 3) / side))


def _pages(pdf: bytes) -> int:
    """Newer writers compress the pages' entries. What is unpacked is bounded, whatever the file claims."""
    pages, room = len(_PAGE.findall(pdf)), _MOST_UNPACKED
    for _, found in zip(range(_MOST_PACKS), _PACKED_OBJECTS.finditer(pdf), strict=False):
        try:
            objects = zlib.decompressobj().decompress(pdf[found.end() : found.end() + _PACK_BYTES], room)
        except zlib.error:
            continue
        pages += len(_PAGE.findall(objects))
        if (room := room - len(objects)) <= 0:
            break
    return pages
