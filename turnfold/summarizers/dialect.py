"""What one endpoint accepts, as learned from its refusals."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from turnfold.formats import Message

_OPENAI_HOST = re.compile(r"(?:^|\.)(?:api\.openai\.com|openai\.azure\.com)$")
_OPENAI_MODEL = re.compile(r"(?:openai/|ft:)?(?:gpt-\d|o\d|chatgpt)")
_REASONING_MODEL = re.compile(r"(?:ft:)?(?:o\d|gpt-(?:[5-9]|\d\d(?!-turbo)))")
_CAPS = ("max_tokens", "max_completion_tokens")


@dataclass(frozen=True, slots=True)
class Dialect:
    """`refused` only ever grows, so adapting to an endpoint comes to an end."""

    model: str
    openai: bool  # the host is OpenAI's own
    reasons: bool  # the model thinks before it answers, out of the same token cap
    refused: frozenset[str] = frozenset()

    @classmethod
    def guess(cls, model: str, host: str) -> "Dialect":
        openai = bool(_OPENAI_HOST.search(host))
        return cls(model, openai, reasons=openai and bool(_REASONING_MODEL.match(model)))

    @property
    def effort(self) -> str | None:
        efforts = ("none", "low") if self.reasons else ()
        return next((effort for effort in efforts if f"reasoning_effort={effort}" not in self.refused), None)

    def request(
        self, messages: Sequence[Message], max_tokens: int, schema: dict[str, Any] | None
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """The body, and for each word by which an endpoint may name a part of it, the feature to give up."""
        body: dict[str, Any] = {"model": self.model, "messages": list(messages)}
        optional = {}
        # Ollama and others ignore the newer spelling without a word, so only OpenAI gets it first.
        caps = [cap for cap in (_CAPS[::-1] if self.openai else _CAPS) if cap not in self.refused]
        body[caps[0]] = max_tokens
        if len(caps) > 1:
            optional[caps[0]] = caps[0]
        if "temperature" not in self.refused and not (self.openai and self.reasons):
            body["temperature"], optional["temperature"] = 0.2, "temperature"
        if "store" not in self.refused and (self.openai or _OPENAI_MODEL.match(self.model)):
            body["store"], optional["store"] = False, "store"
        if effort := self.effort:
            body["reasoning_effort"], optional["reasoning_effort"] = effort, f"reasoning_effort={effort}"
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
