"""A model behind any OpenAI-compatible endpoint."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import openai

from turnfold.errors import InvalidSettings, ModelError
from turnfold.formats import Message
from turnfold.messages.tokens import count_message
from turnfold.steps.model import Reply
from turnfold.summarizers.address import connect
from turnfold.summarizers.completion import Completion
from turnfold.summarizers.dialect import Dialect, effort_feature
from turnfold.summarizers.failures import Failure
from turnfold.summarizers.lessons import SMALLEST_WINDOW, Lessons, Profile
from turnfold.summarizers.transport import DeadlineMissed, post

_USUAL_WINDOWS = (2048, 4096, 8192, 16384, 32768)


class _Call(NamedTuple):
    profile: Profile
    optional: dict[str, str]
    prompt_tokens: int
    answer_tokens: int

    @property
    def cap(self) -> int:
        return self.profile.cap(self.answer_tokens)

    @property
    def size(self) -> int:
        return self.prompt_tokens + self.answer_tokens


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
        effort: str | None = None,
        thinking_room: int | None = None,
        omit: str = "",
        client: openai.OpenAI | None = None,
        isolated: bool = False,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise InvalidSettings("The model has no name. Set TURNFOLD_MODEL.")
        if window < SMALLEST_WINDOW:
            raise InvalidSettings(f"The model's window is {window} tokens; give at least {SMALLEST_WINDOW}.")
        if window - (thinking_room or 0) < SMALLEST_WINDOW:
            raise InvalidSettings(
                f"TURNFOLD_REASONING_TOKENS is {thinking_room}, which leaves under {SMALLEST_WINDOW} "
                f"of a window of {window} tokens. Lower it, or raise TURNFOLD_MODEL_WINDOW."
            )
        if not 0 < deadline < math.inf:
            raise InvalidSettings(f"The model's deadline is {deadline}; give a positive number of seconds.")
        if client is not None and not isinstance(client, openai.OpenAI):
            raise InvalidSettings(f"client must be an openai.OpenAI, not {type(client).__name__}.")
        self._owns_client = client is None
        self._client = client or connect(base_url, api_key, isolated=isolated)
        self._host = self._client.base_url.host
        self._deadline = deadline
        dialect = Dialect.guess(model, self._host, effort, omit)
        # An effort that was set, or guessed for OpenAI's own models, is given up only for a stated reason.
        self._lessons = Lessons(Profile(dialect, window, thinking_room, effort_works=bool(dialect.effort)))
        self._schema_works: bool | None = None  # False once a request with one was refused without a reason

    @property
    def name(self) -> str:
        return self._lessons.profile.dialect.model

    @property
    def window(self) -> int:
        profile = self._lessons.profile
        return profile.window - profile.room

    def learned(self) -> list[str]:
        return self._lessons.describe()

    def close(self) -> None:
        """Closes the connections, unless the client is the caller's."""
        if self._owns_client:
            self._client.close()

    def complete(
        self, messages: Sequence[Message], *, max_tokens: int, schema: dict[str, Any] | None = None
    ) -> Reply:
        """Makes exactly one request. Raises ModelError unless the reply is whole and not empty."""
        profile = self._lessons.profile
        body, optional = profile.dialect.request(messages, profile.cap(max_tokens), schema)
        call = _Call(profile, optional, sum(map(count_message, messages)), max_tokens)
        try:
            status, answer, headers = post(self._client, body, self._deadline)
        except DeadlineMissed:
            raise ModelError(
                f"{self._host} gave no whole reply in time (the deadline is {self._deadline:g} s). The next "
                "attempt sends less. If this lasts, check its load, or raise TURNFOLD_CALL_SECONDS.",
                "unavailable",
                smaller_window=call.size // 2,
            ) from None
        if status != 200 or (isinstance(answer, dict) and answer.get("error")):
            raise self._failed(Failure.read(status, answer, headers), call)
        if profile.dialect.effort and not profile.effort_works:
            self._lessons.confirm_effort(profile.dialect.effort)
        reply = self._accept(Completion.read(answer), call)
        if "response_format" in body:
            self._schema_works = True
        elif self._schema_works is False:
            self._schema_works = None
            self._lessons.give_up("json_schema", "json_object")
        return reply

    def _failed(self, failure: Failure, call: _Call) -> ModelError:
        if failure.cap_reached:
            return self._cut_off(call, thought=True)
        if (largest := failure.largest_cap()) and call.answer_tokens <= largest < call.cap:
            self._lessons.limit_cap(largest)
            return ModelError(f"{self._host} allows replies of {largest} tokens at most.", "adapted")
        if failure.overflowed:
            return self._overflowed(call, *failure.sizes(), holds_for_all=failure.status != 413)
        if feature := failure.refused_feature(call.optional):
            return self._give_up(feature, call)
        error = failure.error(self._host, self.name)
        if error.kind == "rejected" and not failure.filtered:
            # With no reason given, what has never worked here is the likeliest cause.
            if "reasoning_effort" in call.optional and not call.profile.effort_works:
                return self._give_up(call.optional["reasoning_effort"], call)
            if "response_format" in call.optional and self._schema_works is None:
                self._schema_works = False
        return error

    def _accept(self, completion: Completion, call: _Call) -> Reply:
        ending, usage = completion.ending, completion.usage
        if ending == "fault":
            raise ModelError(
                f"{self._host} answered 200 with something that is no chat completion. "
                "If this lasts, check OPENAI_BASE_URL and any proxy before it.",
                "unavailable",
                usage=usage,
            )
        # Ollama drops what does not fit and answers 200. Only its count of the prompt gives that away.
        read = usage[0]
        limit = next((size for size in _USUAL_WINDOWS if 0 <= size - read <= 4), None)
        if 500 <= read < call.prompt_tokens * (1.0 if limit else 0.7):  # a lower count is absent or made up
            raise self._overflowed(call, read, None, usage, holds_for_all=limit is not None)
        if ending == "cap":
            raise self._cut_off(call, completion.thought, usage)
        if ending == "declined":
            problem = "declined to answer, or was stopped by a filter"
        elif ending == "tool":
            problem = "called a tool in place of answering"
        elif ending == "unknown":
            named = f" ({completion.reason})" if completion.reason else ""
            problem = f"stopped with no finish reason that shows the reply to be whole{named}"
        elif not completion.text:
            problem = "gave reasoning and no answer" if completion.thought else "gave an empty reply"
        else:
            return Reply(completion.text, *usage)
        raise ModelError(
            f"{self.name} {problem}. If this lasts, use another model.", "bad_reply", usage=usage
        )

    def _cut_off(self, call: _Call, thought: bool, usage: tuple[int, int] = (0, 0)) -> ModelError:
        advice = "The next attempt asks for less."
        if thought:
            self._lessons.make_room(call.profile.room)
            advice = (
                "Thinking took part of it. If this lasts, lower TURNFOLD_REASONING_EFFORT, "
                "or raise TURNFOLD_REASONING_TOKENS and TURNFOLD_MODEL_WINDOW."
            )
        return ModelError(
            f"The reply ran into its cap of {call.cap} tokens. {advice}", "cut_off", usage=usage
        )

    def _overflowed(
        self,
        call: _Call,
        limit: int | None,
        counted: int | None,
        usage: tuple[int, int] = (0, 0),
        holds_for_all: bool = True,
    ) -> ModelError:
        """Only the endpoint's own limit is a lesson. How dense a text is, or what a proxy refuses, is not."""
        fits = call.size * 0.6
        if limit is not None:
            # The model's tokenizer is not ours. Assume a wordier one unless the error lets us compare.
            scale = min(call.prompt_tokens / counted, 1.0) if counted else 0.9
            fits = min(limit * scale * 0.95 - call.profile.room, call.size * 0.9)
            if holds_for_all:
                self._lessons.limit_window(int(limit * max(scale, 0.9) * 0.95))
        return ModelError(
            f"A request of {call.size} tokens was too large for {self.name}. The next attempt sends less. "
            "If this lasts, lower TURNFOLD_MODEL_WINDOW.",
            "overflow",
            usage=usage,
            smaller_window=max(int(fits), 1),
        )

    def _give_up(self, feature: str, call: _Call) -> ModelError:
        refusal = f"{self._host} does not take {feature}."
        if (fixed := call.profile.dialect.fixed_effort) and feature == effort_feature(fixed):
            return ModelError(f"{refusal} Change TURNFOLD_REASONING_EFFORT, or unset it.", "setup")
        self._lessons.give_up(feature)
        return ModelError(f"{refusal} The next request does without.", "adapted")
