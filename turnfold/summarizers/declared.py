"""The endpoints that the operator declares in a worker's environment, as TURNFOLD_ENDPOINT_<NAME>_<FIELD>."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from turnfold.errors import InvalidSettings
from turnfold.policy.endpoints import DEFAULT_ENDPOINT, ENDPOINT_NAME
from turnfold.settings import LOCAL_MODEL, Settings, read_dotenv, variable
from turnfold.summarizers.configured import configured_endpoint
from turnfold.tenants import DEFAULT_NAME

if TYPE_CHECKING:
    from turnfold.summarizers.endpoint import Endpoint

PREFIX = "TURNFOLD_ENDPOINT_"
_SETTING_OF = {
    "URL": "openai_base_url",
    "KEY": "openai_api_key",
    "MODEL": "model",
    "WINDOW": "model_window",
    "OMIT": "model_omit",
    "REASONING_EFFORT": "reasoning_effort",
    "REASONING_TOKENS": "reasoning_tokens",
    "CALL_SECONDS": "call_seconds",
    "CALLS_PER_MINUTE": "calls_per_minute",
}
_FIELDS = (*_SETTING_OF, "TENANTS")
_FIELD_OF = {variable(setting): field for field, setting in _SETTING_OF.items()}
_VARIABLE = re.compile(rf"{PREFIX}([A-Z0-9_]+)_({'|'.join(_FIELDS)})")
_MENTION = re.compile(rf"\b(?:{'|'.join(_FIELD_OF)})\b")
_EVERYONE = "*"


@dataclass(frozen=True)
class Declared:
    name: str
    settings: Settings  # the worker's, with this endpoint in the default one's place
    tenants: frozenset[str] | None = None

    def admits(self, tenant: str, tenants_endpoint: str | None) -> bool:
        """`tenants_endpoint` is the one that the operator gave the tenant."""
        if self.name == DEFAULT_ENDPOINT:
            return tenants_endpoint in (None, DEFAULT_ENDPOINT)
        if self.tenants is None:
            return tenants_endpoint == self.name or tenant == DEFAULT_NAME
        return tenant in self.tenants or _EVERYONE in self.tenants

    def reword(self, advice: str) -> str:
        """Puts this endpoint's variables in place of the default one's."""
        return _reworded(advice, self.name)

    def connect(self) -> "Endpoint | None":
        """None stands for the local summarizer."""
        try:
            return configured_endpoint(self.settings, isolated=self.name != DEFAULT_ENDPOINT)
        except InvalidSettings as error:
            raise InvalidSettings(self.reword(str(error))) from None


def declared_endpoints(
    settings: Settings, variables: Mapping[str, str | None] | None = None
) -> list[Declared]:
    """The default one, and then the others by name."""
    if variables is None:
        variables = read_dotenv() | {name: value for name, value in os.environ.items() if value}
    given: dict[str, dict[str, str]] = {}
    for full, value in variables.items():
        if full.startswith(PREFIX) and value and value.strip():
            name, field = _parts(full)
            given.setdefault(name, {})[field] = value
    named = [_declared(name, given[name], settings) for name in sorted(given)]
    return [Declared(DEFAULT_ENDPOINT, settings), *named]


def _parts(full: str) -> tuple[str, str]:
    match = _VARIABLE.fullmatch(full)
    if not match or not ENDPOINT_NAME.fullmatch(name := match[1].lower()):
        raise InvalidSettings(
            f"{full} is not a setting; expected {PREFIX}<NAME>_ and one of {', '.join(_FIELDS)}. "
            "A name begins with a letter, and has up to 40 capitals, digits and underscores."
        )
    if name in (DEFAULT_ENDPOINT, "none"):
        raise InvalidSettings(
            f"{full} uses a reserved name; choose another. "
            "The default endpoint is set by OPENAI_BASE_URL, OPENAI_API_KEY and TURNFOLD_MODEL."
        )
    return name, match[2]


def _declared(name: str, given: dict[str, str], settings: Settings) -> Declared:
    # Only the deadline is inherited: all else describes the default endpoint, and its key must stay with it.
    inherited = replace(Settings(), call_seconds=settings.call_seconds)
    values: dict[str, Any] = {
        key: given.get(field, getattr(inherited, key)) for field, key in _SETTING_OF.items()
    }
    try:
        own = replace(settings, **values)
        if not own.model:
            raise InvalidSettings("TURNFOLD_MODEL is not set. Every endpoint names its model.")
        if own.model != LOCAL_MODEL and not (own.openai_base_url or own.openai_api_key):
            raise InvalidSettings("OPENAI_BASE_URL is not set. Set it, or OPENAI_API_KEY for OpenAI itself.")
    except InvalidSettings as error:
        raise InvalidSettings(_reworded(str(error), name)) from None
    listed = given.get("TENANTS")
    return Declared(name, own, None if listed is None else frozenset(map(str.strip, listed.split(","))))


def _reworded(advice: str, name: str) -> str:
    if name == DEFAULT_ENDPOINT:
        return advice
    return _MENTION.sub(lambda found: f"{PREFIX}{name.upper()}_{_FIELD_OF[found[0]]}", advice)
