"""Settings, from arguments, then the environment, then `.env`."""

import io
import math
import os
import re
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

from turnfold.errors import InvalidSettings, TurnfoldError
from turnfold.text.decoding import decode_text
from turnfold.text.spelling import suggest

DEFAULT_MODEL = "gpt-6-luna"
LOCAL_MODEL = "local"

_MAY_BE_ZERO = ("calls_per_minute", "reasoning_tokens")
_SCHEMES = {
    "database_url": (r"postgres(ql)?(\+\w+)?://|\w+\s*=", "postgresql://user:password@host:5432/database"),
    "redis_url": (r"(redis|sentinel)s?://", "redis://host:6379/0"),
    "upstream_url": (r"https?://", "https://api.openai.com/v1"),
    "openai_base_url": (r"https?://", "http://host:8000/v1"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    database_url: str | None = field(default=None, repr=False)
    redis_url: str | None = field(default=None, repr=False)
    queue: str = "turnfold"
    plugins: str = ""
    encoder: str | None = None

    pool_size: int = 8
    connect_seconds: float = 5
    statement_seconds: float = 15

    max_message_bytes: int = 64 * 2**20
    max_batch_bytes: int = 256 * 2**20
    max_batch_messages: int = 10_000
    max_depth: int = 100
    max_id_length: int = 256
    max_query_length: int = 200_000
    max_metadata_bytes: int = 2**16

    max_body_bytes: int = 32 * 2**20
    requests_per_minute: int = 60_000
    failed_keys_per_minute: int = 600
    key_cache_seconds: float = 1
    upstream_url: str | None = field(default=None, repr=False)
    upstream_key: str | None = field(default=None, repr=False)
    upstream_seconds: float = 600

    image_tokens: int | None = None
    file_tokens: int | None = None
    audio_tokens: int | None = None
    video_tokens: int | None = None

    model: str | None = None
    openai_api_key: str | None = field(default=None, repr=False)
    openai_base_url: str | None = field(default=None, repr=False)
    model_window: int = 16_000
    model_omit: str = ""
    reasoning_effort: str | None = None
    reasoning_tokens: int | None = None
    call_seconds: float = 120
    step_seconds: float = 30
    calls_per_minute: int | None = None

    concurrency: int = 16
    lease_seconds: float = 30
    sweep_seconds: float = 2
    retry_seconds: float = 2
    max_attempts: int = 8
    parked_seconds: float = 3600
    shutdown_seconds: float = 8
    stall_seconds: float | None = None
    metrics_port: int | None = None
    metrics_host: str = "127.0.0.1"
    log_level: str = "INFO"

    def __post_init__(self) -> None:
        for name, kind in _TYPES.items():
            value = getattr(self, name)
            if value is not None:
                object.__setattr__(self, name, _checked(name, kind, value))

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """An override of None, like an empty variable, means "not given"."""
        for name in overrides:
            if name not in _TYPES:
                raise InvalidSettings(f"there is no setting {name!r}{suggest(name, _TYPES)}.")
        file = read_dotenv()
        values: dict[str, Any] = {}
        for name in _TYPES:
            given = (overrides.get(name), os.environ.get(variable(name)), file.get(variable(name)))
            value = next((value for value in given if value not in (None, "")), None)
            if value is not None:
                values[name] = value
        return cls(**values)

    def require(self, name: str) -> str:
        value = getattr(self, name)
        if not value:
            raise InvalidSettings(
                f"{variable(name)} is not set. Set it in the environment or in .env, or pass {name}. "
                "`turnfold dev` starts a local stack and prints its settings."
            )
        return str(value)

    @cached_property
    def media_tokens(self) -> dict[str, int]:
        """The fixed counts that are set, by kind of media."""
        kinds = ("image", "file", "audio", "video")
        return {kind: tokens for kind in kinds if (tokens := getattr(self, f"{kind}_tokens"))}

    @property
    def conninfo(self) -> str:
        """The database URL in libpq's spelling."""
        return re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", self.require("database_url"))

    @property
    def model_name(self) -> str:
        if self.model != LOCAL_MODEL and not (self.openai_api_key or self.openai_base_url):
            raise InvalidSettings(
                "no model is configured. Set OPENAI_API_KEY, or OPENAI_BASE_URL for another "
                "OpenAI-compatible endpoint, or TURNFOLD_MODEL=local for the extractive summarizer."
            )
        return self.model or DEFAULT_MODEL


_TYPES: dict[str, Any] = {f.name: (get_args(f.type) or (f.type,))[0] for f in fields(Settings)}


def variable(name: str) -> str:
    return name.upper() if name.startswith("openai_") else f"TURNFOLD_{name.upper()}"


def _checked(name: str, kind: type, value: Any) -> Any:
    if kind is str:
        # A SQLAlchemy URL hides its password from str().
        render = getattr(value, "render_as_string", None)
        text = str(render(hide_password=False) if render else value).strip()
        if name in _SCHEMES and not re.match(_SCHEMES[name][0], text):
            raise InvalidSettings(f"{variable(name)} is not a URL like {_SCHEMES[name][1]}.")
        return LOCAL_MODEL if name == "model" and text.lower() == LOCAL_MODEL else text
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    in_range = number >= 0 if name in _MAY_BE_ZERO else number > 0
    if not (in_range and math.isfinite(number)) or (kind is int and not number.is_integer()):
        wanted = "a whole number" if kind is int else "a number"
        floor = "0 or more" if name in _MAY_BE_ZERO else "above 0"
        raise InvalidSettings(f"{variable(name)} is {value!r}; expected {wanted}, {floor}, with no unit.")
    return kind(number)


def read_dotenv() -> dict[str, str | None]:
    path = Path(".env")
    if not path.is_file():
        return {}
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    try:
        text = decode_text(path.read_bytes(), ".env")
    except OSError as error:
        raise InvalidSettings(f".env cannot be read: {error.strerror}.") from None
    except TurnfoldError as error:
        raise InvalidSettings(str(error)) from None
    for line in parse_stream(io.StringIO(text)):
        # The file is shared with the host application, so only our own lines must be well formed.
        ours = re.match(r"\s*(?:(?:export|set)\s+|\$env:)?((?:TURNFOLD|OPENAI)_\w+)", line.original.string)
        if ours and (line.error or line.key != ours[1] or line.value is None):
            number = line.original.line + line.original.string.count("\n", 0, ours.start(1))
            raise InvalidSettings(f".env line {number} cannot be read; write it as {ours[1]}=value.")
    return dotenv_values(stream=io.StringIO(text))
