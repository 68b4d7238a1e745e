"""A model behind any OpenAI-compatible endpoint."""

import math
import os
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import openai

from turnfold.errors import InvalidSettings, ModelError
from turnfold.formats import Message
from turnfold.messages.tokens import count_message
from turnfold.steps.model import Reply
from turnfold.summarizers.dialect import Dialect
from turnfold.summarizers.failures import Failure
from turnfold.summarizers.transport import post

SMALLEST_WINDOW = 1024

_OPENAI_URL = "https://api.openai.com/v1"
_THINKING_ROOM = 2048
_RELEARN_SECONDS = 3600  # one dense text, or a server since enlarged, must not shrink the window for ever
_THOUGHTS_END = re.compile(r"</(?:think|thinking|reasoning)>")
_THOUGHTS_START = ("<think>", "<thinking>", "<reasoning>")


class Endpoint:
    """Safe to share between threads. It learns what the endpoint accepts, so keep one for the process."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        window: int = 16000,
        deadline: float = 120.0,
        client: openai.OpenAI | None = None,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise InvalidSettings("The model has no name. Set TURNFOLD_MODEL.")
        if window < SMALLEST_WINDOW:
            raise InvalidSettings(f"The model's window is {window} tokens; give at least {SMALLEST_WINDOW}.")
        if not 0 < deadline < math.inf:
            raise InvalidSettings(f"The model's deadline is {deadline}; give a positive number of seconds.")
        if client is not None and not isinstance(client, openai.OpenAI):
            raise InvalidSettings(f"client must be an openai.OpenAI, not {type(client).__name__}.")
        self._owns_client = client is None
        self._client = client or _connect(base_url, api_key)
        self._host = self._client.base_url.host
        self._deadline = deadline
        self._lock = threading.Lock()
        self._dialect = Dialect.guess(model, self._host)
        self._given_window = window
        self._learned_window = (window, 0.0)  # and when it lapses
        self._thinking_room = 0
        self._schema_works: bool | None = None  # False once a request with one was refused without a reason

    @property
    def name(self) -> str:
        return self._dialect.model

    @property
    def window(self) -> int:
        whole = self._whole_window()
        return whole - min(self._thinking_room, whole // 2)

    def close(self) -> None:
        """Closes the connections, unless the client is the caller's."""
        if self._owns_client:
            self._client.close()

    def complete(
        self, messages: Sequence[Message], *, max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Reply:
        """Makes exactly one request. Raises ModelError unless the reply is whole and not empty."""
        cap = max_tokens + min(self._thinking_room, self._whole_window() // 2)
        body, optional = self._dialect.request(messages, cap, schema)
        status, answer, headers = post(self._client, body, self._deadline)
        sent = sum(map(count_message, messages))
        if status != 200 or (isinstance(answer, dict) and answer.get("error")):
            raise self._failed(Failure.read(status, answer, headers), optional, sent, cap)
        reply = self._read(answer, sent, cap)
        if "response_format" in body:
            self._schema_works = True
        elif self._schema_works is False:
            self._give_up("json_schema", "json_object")
        return reply

    def _failed(self, failure: Failure, optional: dict[str, str], sent: int, cap: int) -> ModelError:
        if failure.overflowed:
            limit, counted = failure.sizes()
            if limit is None:
                return self._overflowed((sent + cap) * 0.6)
            # The model's tokenizer is not ours. Assume a wordier one unless the error lets us compare.
            scale = min(sent / counted, 1.0) if counted else 0.9
            return self._overflowed(min(limit * scale * 0.95, (sent + cap) * 0.9))
        if feature := failure.refused_feature(optional):
            self._give_up(feature)
            return ModelError(
                f"{self._host} does not take {feature}. The next request does without.", "adapted"
            )
        error = failure.error(self._host, self.name)
        unexplained = error.kind == "rejected" and not failure.filtered
        if unexplained and "response_format" in optional and self._schema_works is None:
            self._schema_works = False
        return error

    def _read(self, answer: object, sent: int, cap: int) -> Reply:
        choices = _field(answer, "choices")
        choice = choices[0] if isinstance(choices, list) and choices else None
        message, finish = _field(choice, "message"), _field(choice, "finish_reason")
        counts = _field(answer, "usage")
        usage = (_number(counts, "prompt_tokens"), _number(counts, "completion_tokens"))
        if not isinstance(message, dict) or finish in ("error", "abort"):
            raise ModelError(
                f"{self._host} answered 200 with something that is no chat completion. "
                "If this lasts, check OPENAI_BASE_URL and any proxy before it.",
                "unavailable",
                usage=usage,
            )
        if _was_cut(sent, usage[0]):
            raise self._overflowed(usage[0] * 0.9, usage)
        text, thought = _answer_text(message)
        if finish in ("length", "max_tokens", "model_length"):
            reasoned = _number(_field(counts, "completion_tokens_details"), "reasoning_tokens")
            if thought or reasoned:
                self._make_room_to_think()
            raise ModelError(
                f"The reply ran into its cap of {cap} tokens. The next attempt asks for less.",
                "cut_off",
                usage=usage,
            )
        if finish == "content_filter" or message.get("refusal"):
            problem = "declined to answer"
        elif message.get("tool_calls") or message.get("function_call"):
            problem = "called a tool in place of answering"
        elif not text:
            problem = "gave reasoning and no answer" if thought else "gave an empty reply"
        else:
            return Reply(text, *usage)
        raise ModelError(
            f"{self.name} {problem}. If this lasts, use another model.", "bad_reply", usage=usage
        )

    def _whole_window(self) -> int:
        window, lapses = self._learned_window
        return window if time.monotonic() < lapses else self._given_window

    def _overflowed(self, fits: float, usage: tuple[int, int] = (0, 0)) -> ModelError:
        with self._lock:
            window = max(min(int(fits), self._whole_window()), SMALLEST_WINDOW)
            self._learned_window = (window, time.monotonic() + _RELEARN_SECONDS)
        return ModelError(
            f"The prompt did not fit the window of {self.name}. Later requests stay within {window} tokens.",
            "overflow",
            usage=usage,
        )

    def _give_up(self, *features: str) -> None:
        with self._lock:
            refused = self._dialect.refused.union(features)
            if not refused >= {"max_tokens", "max_completion_tokens"}:
                self._dialect = replace(self._dialect, refused=refused)
            if self._dialect.reasons and self._dialect.effort != "none":
                self._thinking_room = max(self._thinking_room, _THINKING_ROOM)

    def _make_room_to_think(self) -> None:
        with self._lock:
            self._dialect = replace(self._dialect, reasons=True)
            self._thinking_room = min(max(self._thinking_room * 2, _THINKING_ROOM), self._given_window)


def _connect(base_url: str | None, api_key: str | None) -> openai.OpenAI:
    base_url = base_url or os.environ.get("OPENAI_BASE_URL")
    api_key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
    if not base_url and not api_key:
        raise InvalidSettings(
            "No model is configured. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible endpoint, "
            "or TURNFOLD_MODEL=local for the extractive summarizer."
        )
    if not (api_key.isascii() and api_key.isprintable()):
        raise InvalidSettings("OPENAI_API_KEY holds a character that no key has. Copy it again.")
    try:
        url = urlsplit(base_url or _OPENAI_URL)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            # The SDK insists on a key, which a local server does not need.
            return openai.OpenAI(base_url=url.geturl(), api_key=api_key or "none", max_retries=0)
    except ValueError:
        pass
    raise InvalidSettings("OPENAI_BASE_URL is not a URL. It should look like http://localhost:11434/v1.")


def _was_cut(sent: int, read: int) -> bool:
    """Ollama drops what does not fit and answers 200. Only its count of the prompt gives that away."""
    if read < 500:  # no window is this small, so the count is absent or made up
        return False
    at_a_limit = any(0 <= size - read <= 4 for size in (2048, 4096, 8192, 16384, 32768))
    return read < sent * (1.0 if at_a_limit else 0.7)


def _answer_text(message: dict[str, Any]) -> tuple[str, bool]:
    """The answer without any reasoning, and whether there was some."""
    content = message.get("content")
    if isinstance(content, list):
        parts = (_field(part, "text") for part in content if _field(part, "type") in ("text", "output_text"))
        content = "".join(part for part in parts if isinstance(part, str))
    text = content.strip() if isinstance(content, str) else ""
    opened = text.startswith(_THOUGHTS_START)
    # Some templates open the reasoning in the prompt, so that the reply holds only its end.
    if (end := _THOUGHTS_END.search(text)) and (opened or not text.startswith(("{", "```"))):
        return text[end.end() :].strip(), True
    return "" if opened else text, opened or bool(
        message.get("reasoning_content") or message.get("reasoning")
    )


def _field(value: object, key: str) -> object:
    return value.get(key) if isinstance(value, dict) else None


def _number(value: object, key: str) -> int:
    number = _field(value, key)
    return number if isinstance(number, int) and 0 <= number < 2**31 else 0
