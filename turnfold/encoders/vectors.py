"""An encoder's vectors as the index stores them, one sign bit for each dimension, and their comparison."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from turnfold.encoders.registry import Encoder
from turnfold.errors import EncoderUnavailable
from turnfold.formats import READER_VERSION
from turnfold.recall.meaning import Similarity

_FEWEST_DIMENSIONS, _MOST_DIMENSIONS = 8, 8192
_PROBE = "Hello."
_MEAN_SIZE = (2 / np.pi) ** 0.5  # of a normal value: the share of a cosine that is left after taking signs
_SIGNS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32) * 2 - 1


class QueryVector:
    def __init__(self, values: Any) -> None:
        self._values = np.pad(values / (np.linalg.norm(values) or 1), (0, -len(values) % 8))
        self.signs = np.packbits(self._values > 0).tobytes()

    def compare(self, pages: Sequence[tuple[int, bytes]], places: int) -> Similarity:
        """Each page is its first place and its vectors. The query keeps its precision, which helps much."""
        width = len(self.signs)
        stored = np.frombuffer(b"".join(vectors for _, vectors in pages), np.uint8).reshape(-1, width)
        # What each value of each byte adds to the product.
        table = (self._values.reshape(width, 1, 8) * _SIGNS).sum(2).ravel()
        cosines = table.take(stored + np.arange(width) * 256).sum(1) / ((8 * width) ** 0.5 * _MEAN_SIZE)
        usual = np.partition(cosines, len(cosines) // 4)[len(cosines) // 4]
        at = np.concatenate([np.arange(first, first + len(vectors) // width) for first, vectors in pages])
        column = np.zeros(places, np.uint8)
        column[at] = np.clip((cosines - usual) * 255, 1, 255)
        return Similarity(column.tobytes())


class Vectorizer:
    """An encoder whose results are checked. Making one runs it once, which also warms it up."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._dimensions = encoder, 0
        self._dimensions = self._checked(lambda: encoder.encode([_PROBE]), 1).shape[1]
        self.width = -(-self._dimensions // 8)  # bytes
        self.name = f"{encoder.name}-{self._dimensions}-reader{READER_VERSION}"

    def encode(self, texts: Sequence[str]) -> bytes:
        return np.packbits(self._checked(lambda: self._encoder.encode(texts), len(texts)) > 0, 1).tobytes()

    def encode_each(self, texts: Sequence[str]) -> tuple[bytes, EncoderUnavailable | None]:
        """A text that it fails on gets a blank vector, or it would hold up all the others for ever."""
        try:
            return self.encode(texts), None
        except EncoderUnavailable as error:
            self.encode([_PROBE])  # raises if the fault is not in the texts
            return b"".join(map(self._or_blank, texts)), error

    def _or_blank(self, text: str) -> bytes:
        try:
            return self.encode([text])
        except EncoderUnavailable:
            return bytes(self.width)

    def query(self, text: str) -> QueryVector:
        own = getattr(self._encoder, "encode_query", None)
        return QueryVector(self._checked(lambda: [own(text)] if own else self._encoder.encode([text]), 1)[0])

    def _checked(self, run: Callable[[], Any], count: int) -> Any:
        name = self._encoder.name
        try:
            vectors = np.asarray(run(), np.float32)
        except Exception as error:
            # Only its type: its text may quote a turn.
            raise EncoderUnavailable(f"the encoder {name!r} failed with {type(error).__name__}.") from None
        least, most = self._dimensions or _FEWEST_DIMENSIONS, self._dimensions or _MOST_DIMENSIONS
        if vectors.ndim != 2 or len(vectors) != count or not least <= vectors.shape[1] <= most:
            raise EncoderUnavailable(
                f"the encoder {name!r} gave the shape {vectors.shape} for {count} texts; expected a vector "
                f"for each, always of one length, from {_FEWEST_DIMENSIONS} to {_MOST_DIMENSIONS:,}."
            )
        if not np.isfinite(vectors).all():
            raise EncoderUnavailable(f"the encoder {name!r} gave a value that is not a finite number.")
        return vectors
