"""Reads an endpoint's error. Its body is only ever matched, never quoted: it may echo prompts or keys."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from turnfold.errors import ModelError

_LONGEST_WAIT = 3600.0
_READ = 500  # characters of a message: the cause comes first, and any echo of the prompt later

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|context (?:size|window|length|limit)"
    r"|(?:prompt|input) is too long|too many (?:input )?tokens|request too large|maximum model length"
    r"|exceeds the maximum number of tokens|max_new_tokens. must be"
)
_LIMIT = re.compile(
    r"(?:context (?:length|size|window)|model length)(?: is| of)?(?: only)? \(?(\d{3,8})|> (\d{3,8})"
)
_COUNTED = re.compile(r"(\d{3,8}) in the messages|resulted in (\d{3,8})|has (\d{3,8}) input|long: (\d{3,8})")
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|unrecognized|unknown|unexpected|not (?:permitted|allowed|enabled)"
    r"|extra_forbidden|invalid|unavailable|not available|not implemented|must be|only the default|failed to"
    r"|mandatory|(?:cannot|can't) be|only works|only supports|is required|requires"
)
_BILLING = re.compile(
    r"insufficient_quota|billing_|exceeded your current quota|credit balance|insufficient (?:bal|cred|fund)"
    r"|(?:usage|spend(?:ing)?|billing|credit)[ _](?:hard |soft )?(?:limit|cap)|out of credit|enable billing"
    r"|budget[ _](?:limit )?(?:has been |was )?exceeded|exceeded[ _]?(?:\w+ ){0,3}budget|blocked_api_access"
    r"|(?:budget|credits?|balance|funds) (?:\w+ ){0,2}(?:exhausted|depleted|used up|too low)|out of funds"
    r"|key limit exceeded|payment required|check your billing|arrearage"
)
_PASSING = re.compile(r"(?:retry|try again) in \d")
_CAP_REACHED = re.compile(
    r"output (?:token )?limit (?:was |is |has been )?reached|reached (?:\w+ ){0,2}output (?:token )?limit"
    r"|higher max_\w{0,12}tokens|max(?:imum)?[ _](?:(?:completion|output)[ _])?tokens (?:was |were )?reached"
)
_CAP_TOO_LARGE = re.compile(
    r"max_\w*tokens\W{1,4}(?:is too large|must be (?:less than|at most|<=)|\d+ > )|range of max_tokens"
)
_LARGEST_CAP = re.compile(r"(?:at most|equal to|<=|>|\[1,) ?`?(\d{3,8})")
_FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt")
_NO_MODEL = re.compile(r"model_not_found|invalid model|unknown model|model\b.{0,80}(?:not found|not exist)")
_BAD_KEY = re.compile(
    r"(?:invalid|incorrect|expired|missing|valid|wrong)[ _](?:x-)?api[ _-]?key|authentication_error"
    r"|api[ _-]?key[ _](?:\w+ ){0,3}(?:not (?:valid|found)|invalid|incorrect|expired|revoked|disabled)"
    r"|(?:missing|invalid) auth(?:orization|entication)? (?:header|key|token|credentials)|unauthenticated"
    r"|api[ _-]?key (?:\w+ ){0,5}(?:revoked|leaked|blocked|suspended|deleted)|no api[ _-]?key"
    r"|(?:invalid|expired|bad) (?:(?:subscription|access|bearer|auth) (?:key|token)|credentials)"
    r"|security token (?:\w+ ){0,5}(?:invalid|expired)|^(?:\S+ ){0,2}unauthorized\b"
    r"|(?:account|organization) (?:\w+ ){0,2}(?:disabled|suspended|deactivated|not active)"
)
_NO_REGION = re.compile(r"location is not supported|unsupported_country")


@dataclass(frozen=True, slots=True)
class Failure:
    status: int
    words: str  # the error's code, type and message, in lower case
    param: str
    details: Mapping[str, Any]
    retry_after: float | None
    passing: bool  # the message says when to retry, which may come after all the limits that it lists

    @classmethod
    def read(cls, status: int, body: object, headers: Mapping[str, str]) -> "Failure":
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            body = body["error"]
        details = body if isinstance(body, dict) else {"message": body}
        message = details.get("message") or details.get("detail") or ""
        text = message if isinstance(message, str) else json.dumps(message)
        # OpenRouter passes the provider's own error on in `metadata.raw`.
        raw = metadata.get("raw", "") if isinstance(metadata := details.get("metadata"), dict) else ""
        words = f"{details.get('code')} {details.get('type')} {text[:_READ]} {str(raw)[:_READ]}".lower()
        if status == 200:  # some gateways put the real status in the body
            code = details.get("code")
            status = code if isinstance(code, int) and 400 <= code < 600 else 502
        param = str(details.get("param") or "").lower()
        passing = bool(_PASSING.search(f"{words} {text[-_READ:]}".lower()))
        return cls(status, words, param, details, _retry_after(headers), passing)

    @property
    def overflowed(self) -> bool:
        if self.status == 429:
            return "request too large" in self.words
        return self.status == 413 or (self.status not in (401, 403) and bool(_OVERFLOW.search(self.words)))

    @property
    def cap_reached(self) -> bool:
        """OpenAI answers 400, not "length", when thinking has left no room for any text."""
        return self.status in (400, 422) and bool(_CAP_REACHED.search(self.words))

    def largest_cap(self) -> int | None:
        """The most that the endpoint lets a reply take, if it says that more was asked for."""
        too_large = self.status in (400, 422) and _CAP_TOO_LARGE.search(self.words)
        found = _LARGEST_CAP.search(self.words) if too_large else None
        return int(found[1]) if found else None

    @property
    def filtered(self) -> bool:
        return bool(_FILTERED.search(self.words))

    def sizes(self) -> tuple[int | None, int | None]:
        """The window and the prompt in the model's own tokens, where the error gives them."""
        if self.status == 413 and "token" not in self.words:
            return None, None  # its figures are bytes
        return self._figure("n_ctx", _LIMIT), self._figure("n_prompt_tokens", _COUNTED)

    def _figure(self, key: str, pattern: re.Pattern[str]) -> int | None:
        if isinstance(given := self.details.get(key), int) and given > 0:
            return given
        found = pattern.search(self.words)
        return int(next(filter(None, found.groups()))) if found else None

    def refused_feature(self, optional: Mapping[str, str]) -> str | None:
        """Which of the request's optional features the endpoint objects to."""
        if self.status not in (400, 422, 500, 501) or self.filtered or not _UNSUPPORTED.search(self.words):
            return None
        if self.param in optional:
            return optional[self.param]
        named = [(at.start(), word) for word in optional if (at := re.search(rf"\b{word}\b", self.words))]
        if not named or (self.status == 500 and "support" not in self.words and "grammar" not in self.words):
            return None
        return optional[min(named)[1]]

    def error(self, host: str, model: str) -> ModelError:
        status, said = self.status, f"{host} answered HTTP {self.status}"
        # Gemini words a passing rate limit as OpenAI does an empty account, but says when to retry.
        empty = status < 500 and _BILLING.search(self.words) and not self.passing
        if status == 402 or empty:
            return ModelError(
                f"{said}: the account is out of credit, or at a spending limit. Check its billing.",
                "setup",
            )
        if status < 500 and _NO_REGION.search(self.words):
            return ModelError(f"{said}: it does not serve this region. Use another endpoint.", "setup")
        if status in (401, 403) or (status in (400, 422) and _BAD_KEY.search(self.words)):
            if not self.filtered:
                return ModelError(
                    f"{said}: the key is wrong or may not use {model}. Check OPENAI_API_KEY.", "setup"
                )
        elif status in (404, 405, 410) or (status == 400 and _NO_MODEL.search(self.words)):
            return ModelError(
                f"{said}: it has no model {model}, or no chat API at this address. "
                "Check TURNFOLD_MODEL, and OPENAI_BASE_URL, which usually ends in /v1.",
                "setup",
            )
        if status < 400:
            return ModelError(f"{said}, a redirect. Set OPENAI_BASE_URL to the final address.", "setup")
        if status == 429:
            advice = "If this lasts, lower TURNFOLD_CALLS_PER_MINUTE."
            return ModelError(f"{said}: too many requests. {advice}", "rate_limited", self.retry_after)
        if status >= 500 or status in (408, 409, 425, 499):
            advice = "If this lasts, check the endpoint's status or log."
            return ModelError(
                f"{said}: it cannot serve the call now. {advice}", "unavailable", self.retry_after
            )
        if self.filtered:
            advice = "Redact the turn that trips it, or use another model."
            return ModelError(f"{said}: its content filter refused these turns. {advice}", "rejected")
        return ModelError(f"{said}: it refused this request. The endpoint's own log says why.", "rejected")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if not (value := headers.get(name)):
            continue
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(value).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return min(max(seconds, 0.0), _LONGEST_WAIT)
    return None
