"""Finds a model's files, in a folder or through Hugging Face's cache."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from turnfold.encoders.registry import LOCAL_ENCODER
from turnfold.errors import EncoderUnavailable, InvalidSettings

# With its revision, so that hosts which download it at different times get the same vectors.
_LOCAL = ("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?", re.ASCII)
_MODELS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_NEEDED = "tokenizer.json and one of " + ", ".join(_MODELS)


class ModelFiles(NamedTuple):
    model: Path
    tokenizer: Path
    pooling: Path | None


def model_files(setting: str, *, download: bool) -> ModelFiles:
    """Without `download`, and for a model that is in the cache, no host is contacted."""
    folder = Path(setting).expanduser()
    if setting != LOCAL_ENCODER and folder.is_dir():
        if files := _find(lambda name: folder / name if (folder / name).is_file() else None):
            return files
        raise InvalidSettings(f"TURNFOLD_ENCODER is the folder {setting!r}, which needs {_NEEDED}.")
    if setting == LOCAL_ENCODER:
        repository, revision = _LOCAL
    elif named := _HUB_NAME.fullmatch(setting):
        repository, revision = named[1], named[2] or "main"
    else:
        raise InvalidSettings(
            f"TURNFOLD_ENCODER is {setting!r}; expected local, a model's name such as {_LOCAL[0]}, "
            "a folder that exists, or the name of an encoder that TURNFOLD_PLUGINS registers."
        )
    if files := _find(lambda name: _cached(repository, revision, name)):
        return files
    if not download:
        raise EncoderUnavailable(f"{repository} is not on this machine. Run `turnfold encoder` here.")
    if files := _download(repository, revision):
        return files
    raise EncoderUnavailable(f"{repository} cannot be an encoder: that needs {_NEEDED}.")


def _find(locate: Callable[[str], Path | None]) -> ModelFiles | None:
    # The model comes last, so that whoever finds it during a download finds the others too.
    tokenizer, pooling = locate("tokenizer.json"), locate("1_Pooling/config.json")
    model = tokenizer and next(filter(None, map(locate, _MODELS)), None)
    return ModelFiles(model, tokenizer, pooling) if model and tokenizer else None


def _cached(repository: str, revision: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, name, revision=revision)
    return Path(found) if isinstance(found, str) else None


def _download(repository: str, revision: str) -> ModelFiles | None:
    from huggingface_hub import hf_hub_download, list_repo_files

    try:
        listed = set(list_repo_files(repository, revision=revision))
        return _find(
            lambda name: (
                Path(hf_hub_download(repository, name, revision=revision)) if name in listed else None
            )
        )
    except Exception as error:
        # Only its type: its text may hold a signed address.
        raise EncoderUnavailable(
            f"{repository} could not be downloaded ({type(error).__name__}). "
            "Check its name, the network and that HF_HOME is writable, or name a folder."
        ) from None
