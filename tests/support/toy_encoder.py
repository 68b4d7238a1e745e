"""Encoders that know a few synonyms. As a plugin, this registers them for a worker."""

import re
import zlib

import numpy as np

from turnfold import register_encoder

SYNONYMS = {"stay": "hotel", "hotels": "hotel", "lodging": "hotel", "nightlife": "party", "vegas": "party"}


class Toy:
    def __init__(self, name, dimensions=256):
        self.name, self.dimensions = name, dimensions

    def encode(self, texts):
        return [
            sum(map(self._vector, re.findall(r"\w{4,}", text.lower())), np.zeros(self.dimensions))
            for text in texts
        ]

    def _vector(self, word):
        seed = zlib.crc32(f"{self.name} {SYNONYMS.get(word, word)}".encode())
        return np.random.default_rng(seed).normal(size=self.dimensions)


class Brittle(Toy):
    def encode(self, texts):
        if any("poison" in text for text in texts):
            raise ValueError(f"cannot encode {texts}")
        return super().encode(texts)


TOY = register_encoder(Toy("toy"))
OTHER = register_encoder(Toy("other", 300))
BRITTLE = register_encoder(Brittle("brittle"))
