"""A sentence encoder in ONNX, run in this process."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from turnfold.encoders.files import ModelFiles
from turnfold.errors import EncoderUnavailable

_MOST_TOKENS = 256


class OnnxEncoder:
    def __init__(self, files: ModelFiles) -> None:
        try:
            pooling = json.loads(files.pooling.read_bytes()) if files.pooling else {}
            self._by_first_token = bool(pooling.get("pooling_mode_cls_token"))
            self._tokenizer = _tokenizer(files)
            self._session = _session(files)
            self.name = f"onnx-{self._digest(files)}"
        except Exception as error:  # both libraries raise plain ones
            cause = str(error).partition("\n")[0][:200]
            raise EncoderUnavailable(
                f"the model in {files.tokenizer.parent} cannot be loaded: {cause}"
            ) from None
        self._inputs = [each.name for each in self._session.get_inputs()]

    def encode(self, texts: Sequence[str], /) -> list[Any]:
        # One at a time is as fast on one core, and a quantized model's result depends on its whole batch.
        return list(map(self._vector, texts))

    def _vector(self, text: str) -> Any:
        ids = list(self._tokenizer.encode(text).ids)
        if len(ids) > _MOST_TOKENS:
            ids = ids[: _MOST_TOKENS // 2] + ids[-_MOST_TOKENS // 2 :]
        row = np.array([ids], np.int64)
        given = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        output = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        if output.ndim == 1:
            return output
        return output[0] if self._by_first_token else output.mean(0)

    def _digest(self, files: ModelFiles) -> str:
        """Of the contents, so that a folder and the hub's copy are one encoder, and an update is another."""
        digest = hashlib.sha256(bytes([self._by_first_token]))
        for path in (files.model, files.tokenizer):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:12]


def _tokenizer(files: ModelFiles) -> Any:
    tokenizer: Any = Tokenizer.from_file(str(files.tokenizer))
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    # Before 1.0, to which a host's other packages may hold it.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _session(files: ModelFiles) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # With no threads of its own it survives a fork, and one request cannot take every core.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(files.model), options, providers=["CPUExecutionProvider"])
