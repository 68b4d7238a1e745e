"""The encoder that the settings name."""

import logging
import time
from typing import TYPE_CHECKING

from turnfold.encoders.files import model_files
from turnfold.encoders.registry import ENCODERS, Encoder, checked
from turnfold.errors import EncoderUnavailable, InvalidSettings

if TYPE_CHECKING:
    from turnfold.encoders.vectors import Vectorizer

log = logging.getLogger("turnfold")

_RETRY_SECONDS = 5


def load(encoder: str | Encoder, *, download: bool) -> "Vectorizer":
    """Raises InvalidSettings for what can never work, and EncoderUnavailable for what may later."""
    try:
        from turnfold.encoders.vectors import Vectorizer

        if not isinstance(encoder, str):
            return Vectorizer(encoder)
        if encoder in ENCODERS:
            return Vectorizer(ENCODERS[encoder])
        from turnfold.encoders.onnx import OnnxEncoder

        return Vectorizer(OnnxEncoder(model_files(encoder, download=download)))
    except ImportError as error:
        raise InvalidSettings(
            f"the encoder needs {error.name}, which cannot be imported. "
            'In a checkout of Turnfold, run: pip install ".[semantic]"'
        ) from None
    except OSError as error:
        raise EncoderUnavailable(f"the encoder's files cannot be read: {error.strerror}.") from None


class ClientEncoder:
    """A client never downloads, and works on without its encoder, which a worker may yet bring."""

    def __init__(self, encoder: str | Encoder) -> None:
        self._encoder = encoder if isinstance(encoder, str) else checked(encoder)
        self._loaded: Vectorizer | None = None
        self._problem, self._retry_at = "", 0.0
        try:
            self.get()
        except EncoderUnavailable as error:
            log.warning("Recall matches by words only: %s", error)
            self._retry_at = 0.0

    def get(self) -> "Vectorizer":
        if self._loaded is None and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            try:
                self._loaded = load(self._encoder, download=False)
            except (InvalidSettings, EncoderUnavailable) as error:
                self._problem = str(error)
        if self._loaded is None:
            raise EncoderUnavailable(self._problem)
        return self._loaded
