"""What an encoder is, and those that an application has registered."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from turnfold.errors import InvalidSettings

LOCAL_ENCODER = "local"


class Encoder(Protocol):
    """It is called from several threads. With an `encode_query(text)`, queries go there instead."""

    @property
    def name(self) -> str:
        """Stored with its vectors. Change it whenever they would change."""

    def encode(self, texts: Sequence[str], /) -> Any:
        """One vector for each text, all of one length, as lists or as an array."""


AnyEncoder = TypeVar("AnyEncoder", bound=Encoder)
ENCODERS: dict[str, Encoder] = {}


def register_encoder(encoder: AnyEncoder) -> AnyEncoder:
    """Lets TURNFOLD_ENCODER name it."""
    ENCODERS[checked(encoder).name] = encoder
    return encoder


def checked(encoder: AnyEncoder) -> AnyEncoder:
    name = getattr(encoder, "name", None)
    if isinstance(encoder, type) or not callable(getattr(encoder, "encode", None)):
        raise InvalidSettings("an encoder is an object with a `name` and a method `encode(texts)`.")
    if not (isinstance(name, str) and 0 < len(name) <= 128 and name.isprintable()) or name == LOCAL_ENCODER:
        raise InvalidSettings(
            f"the encoder's name is {name!r}; expected 1 to 128 printable characters, other than 'local'."
        )
    return encoder
