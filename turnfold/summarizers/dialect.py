"""What one endpoint accepts, as learned from its refusals."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from turnfold.errors import InvalidSettings
from turnfold.formats import Message

_OPENAI_HOST = re.compile(r"(?:^|\.)(?:api\.openai\.com|openai\.azure\.com)$")
_OPENAI_MODEL = re.compile(r"(?:openai/|ft:)?(?:gpt-\d|o\d|chatgpt)")
_REASONING_MODEL = re.compile(r"(?:ft:)?(?:o\d|gpt-(?:[5-9]|\d\d(?!-turbo)))")
_EFFORT = re.compile(r"[a-z]{1,16}")
_EFFORT_WORDS = ("reasoning_effort", "reasoning", "effort", "thinking", "think")

CAPS = ("max_tokens", "max_completion_tokens")
OMITTABLE = (*CAPS, "temperature", "store", "system", "json_schema", "json_object")


@dataclass(frozen=True, slots=True)
class Dialect:
    """`refused` grows with each refusal, so adapting to an endpoint comes to an end."""

    model: str
    openai: bool  # the host is OpenAI's own
    reasons: bool  # the model thinks before it answers, out of the same token cap
    refused: frozenset[str] = frozenset()
    fixed_effort: str | None = None  # from the settings; "default" sends none

    @classmethod
    def guess(cls, model: str, host: str, effort: str | None = None, omit: str = "") -> "Dialect":
        effort = effort.lower() if effort else None
        if effort and not _EFFORT.fullmatch(effort):
            raise InvalidSettings(
                "TURNFOLD_REASONING_EFFORT must be one word, such as none or low; default sends no effort."
            )
        omitted = frozenset(omit.lower().replace(",", " ").split())
        if not omitted <= set(OMITTABLE) or omitted >= set(CAPS):
            raise InvalidSettings(
                f"TURNFOLD_MODEL_OMIT takes any of {', '.join(OMITTABLE)}, but only one of the first two."
            )
        openai = bool(_OPENAI_HOST.search(host))
        return cls(model, openai, openai and bool(_REASONING_MODEL.match(model)), omitted, effort)

    @property
    def effort(self) -> str | None:
        if self.fixed_effort:
            return None if self.fixed_effort == "default" else self.fixed_effort
        efforts = ("none", "low") if self.reasons else ()
        return next((effort for effort in efforts if effort_feature(effort) not in self.refused), None)

    @property
    def thinks(self) -> bool:
        """Whether the model is expected to think, given the effort that it is sent."""
        return self.effort != "none" if self.effort else self.reasons

    @property
    def omitted(self) -> list[str]:
        return [feature for feature in OMITTABLE if feature in self.refused]

    def request(
        self, messages: Sequence[Message], max_tokens: int, schema: dict[str, Any] | None
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """The body, and for each word by which an endpoint may name a part of it, the feature to give up."""
        body: dict[str, Any] = {"model": self.model, "messages": list(messages)}
        optional = {}
        # Ollama and others ignore the newer spelling without a word, so only OpenAI gets it first.
        caps = [cap for cap in (CAPS[::-1] if self.openai else CAPS) if cap not in self.refused]
        body[caps[0]] = max_tokens
        if len(caps) > 1:
            optional[caps[0]] = caps[0]
        if "temperature" not in self.refused and not (self.openai and self.reasons):
            body["temperature"], optional["temperature"] = 0.2, "temperature"
        if "store" not in self.refused and (self.openai or _OPENAI_MODEL.match(self.model)):
            body["store"], optional["store"] = False, "store"
        if effort := self.effort:
            body["reasoning_effort"] = effort
            optional |= dict.fromkeys(_EFFORT_WORDS, effort_feature(effort))
        form = next((form for form in ("json_schema", "json_object") if form not in self.refused), None)
        if schema is not None and form:
            body["response_format"] = {"type": form}
            if form == "json_schema":
                body["response_format"][form] = {"name": "reply", "strict": True, "schema": schema}
            words = (
                "response_format",
                "json_schema",
                "json_object",
                "schema",
                "grammar",
                "structured output",
            )
            optional |= dict.fromkeys(words, form)
        if len(messages) > 1 and messages[0].get("role") == "system":
            first, second = messages[0].get("content"), messages[1].get("content")
            if "system" not in self.refused:
                optional["system"] = optional["developer instruction"] = "system"
            elif isinstance(first, str) and isinstance(second, str):
                body["messages"] = [{**messages[1], "content": f"{first}\n\n{second}"}, *messages[2:]]
        return body, optional


def effort_feature(effort: str) -> str:
    return f"reasoning_effort={effort}"
