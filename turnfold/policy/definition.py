"""A policy is data: thresholds, budgets, steps and a selection."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Literal

from turnfold.errors import InvalidPolicy
from turnfold.policy import registry
from turnfold.policy.endpoints import check_endpoint_name
from turnfold.policy.fields import T, build, check_choice, check_name, check_whole
from turnfold.policy.selection import KINDS, Kind, Selection, validate_selection
from turnfold.text.spelling import suggest

log = logging.getLogger("turnfold")

_LEAST = {
    "threshold": 1,
    "keep": 0,
    "token_threshold": 1,
    "summary_tokens": 16,
    "facts_tokens": 0,
    "recall_tokens": 0,
    "max_calls_per_fold": 0,
    "max_read_turns": 2,
    "quiet_tokens": 1,
}
_LEAST_IF_SET = {"max_tokens": 1, "keep_tokens": 0, "quiet_seconds": 1}
# docs/cost.md derives the sizes from the prices. The pause is the lifetime of a provider's cache.
_CACHED = {"token_threshold": 12_000, "keep_tokens": 2000, "quiet_seconds": 1800, "recall_tokens": 1000}
_SHORT_TURN_TOKENS = 30


@dataclass(frozen=True, init=False)
class Step:
    id: str
    kind: Kind
    max_calls: int
    params: Mapping[str, Any]

    def __init__(
        self,
        id: str = "",
        kind: Kind | None = None,
        max_calls: int | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        """`kind` and `max_calls` default to what the step was registered with."""
        check_name("steps.id", id)
        registered = registry.STEPS.get(id)
        if kind is None:
            kind = _registered(id).kind
        if max_calls is None:
            max_calls = registered.max_calls if registered else 1
        check_choice(f"steps.{id}.kind", kind, KINDS)
        check_whole(f"steps.{id}.max_calls", max_calls, 0)
        try:
            plain = json.loads(json.dumps(dict(params or {}), allow_nan=False))
        except (TypeError, ValueError):
            raise InvalidPolicy(f"steps.{id}.params is not a table of JSON values.") from None
        for name, value in (("id", id), ("kind", kind), ("max_calls", max_calls), ("params", plain)):
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class Policy:
    name: str = "default"
    threshold: int = 20
    keep: int = 10
    token_threshold: int = 8000
    summary_tokens: int = 300
    facts_tokens: int = 400
    recall_tokens: int = 2000
    max_tokens: int | None = None
    steps: Sequence[Step | str] = ("summarize", "clear_tool_results", "extract")
    selection: Selection = field(default_factory=Selection)
    max_calls_per_fold: int = 8
    local_fallback: bool = False
    summary_role: Literal["auto", "system", "developer", "user"] = "auto"
    drop_old_thinking: bool = False
    max_read_turns: int = 1000
    layout: Literal["default", "strict"] = "default"
    keep_thinking: bool = False
    keep_secrets: bool = False
    timezone: str | None = None
    keep_tokens: int | None = None
    quiet_seconds: int | None = None
    quiet_tokens: int = 5000
    endpoint: str | None = None

    def __post_init__(self) -> None:
        check_name("name", self.name)
        for name, least in _LEAST.items():
            check_whole(name, getattr(self, name), least)
        for name, least in _LEAST_IF_SET.items():
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), least)
        for name in ("local_fallback", "drop_old_thinking", "keep_thinking", "keep_secrets"):
            if not isinstance(getattr(self, name), bool):
                raise InvalidPolicy(f"{name} is {getattr(self, name)!r}; expected true or false.")
        check_choice("summary_role", self.summary_role, ("auto", "system", "developer", "user"))
        if self.timezone is not None:
            check_name("timezone", self.timezone)
        if self.endpoint is not None:
            check_endpoint_name(self.endpoint, InvalidPolicy)
        check_choice("layout", self.layout, ("default", "strict"))
        if self.keep_thinking and self.drop_old_thinking:
            raise InvalidPolicy("keep_thinking and drop_old_thinking are both true; set only one.")
        if self.keep >= self.threshold:
            raise InvalidPolicy(
                f"keep is {self.keep}; it must be below threshold, which is {self.threshold}."
            )
        object.__setattr__(self, "steps", _steps(self.steps))
        object.__setattr__(self, "selection", build(Selection, self.selection, "selection"))
        kind = self.selection.kind
        if kind and all(step.kind != kind for step in self.ordered_steps):
            raise InvalidPolicy(f"selection.kind is {kind!r}, but steps holds no step of that kind.")

    @property
    def ordered_steps(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Step)]

    @property
    def compresses(self) -> bool:
        return self.selection.kind != "trim" and any(step.kind == "compress" for step in self.ordered_steps)

    @property
    def read_turns(self) -> int:
        """The newest unfolded turns that one read loads: never fewer than a healthy conversation has."""
        return max(self.max_read_turns, 2 * self.threshold)

    @property
    def calls_a_model(self) -> bool:
        return self.selection.mode == "model" or any(step.max_calls for step in self.ordered_steps)

    @classmethod
    def cached(cls, name: str = "cached", **values: Any) -> "Policy":
        """For a large window and a prompt cache: it folds by size, and when a pause has let the cache lapse.

        `values` are any of a policy's fields, and replace the preset's.
        """
        preset = dict(_CACHED)
        if (budget := values.get("max_tokens")) is not None:
            check_whole("max_tokens", budget, 1)
            # A read that has to trim changes the prefix each time, so folds must come well before that.
            preset["token_threshold"] = min(preset["token_threshold"], max(budget // 2, 1))
        size, keep = values.get("token_threshold", preset["token_threshold"]), values.get("keep", cls.keep)
        check_whole("token_threshold", size, 1)
        check_whole("keep", keep, 0)
        # Turns cost nothing as such. This only keeps a read of very short ones quick.
        preset["threshold"] = max(size // _SHORT_TURN_TOKENS, 2 * keep, cls.threshold)
        return cls.from_dict({"name": name, **preset, **values})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Policy":
        return build(cls, values, "the policy")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def check_registered(self) -> None:
        """Runs when a policy is set. A process that only reads one need not have its handlers."""
        validate_selection(self.selection, registry.SELECTORS)
        for step in self.ordered_steps:
            known = _registered(step.id)
            if step.kind != known.kind:
                raise InvalidPolicy(f"steps.{step.id}.kind is {step.kind!r}; that step is a {known.kind}.")
            if step.max_calls < known.max_calls:
                raise InvalidPolicy(
                    f"steps.{step.id}.max_calls is {step.max_calls}; that step needs {known.max_calls}."
                )
            for key, value in step.params.items() if known.params is not None else ():
                assert known.params is not None
                if key not in known.params:
                    hint = suggest(key, known.params) or "; it takes none"
                    raise InvalidPolicy(f"steps.{step.id}.params has the unknown key {key!r}{hint}.")
                if not isinstance(value, known.params[key]):
                    wanted = known.params[key].__name__
                    raise InvalidPolicy(f"steps.{step.id}.params.{key} is {value!r}; expected a {wanted}.")

    def with_local_summarizer(self) -> "Policy":
        """The policy as TURNFOLD_MODEL=local runs it: `extract` stands where `summarize` did."""
        steps = [Step("extract") if step.id == "summarize" else step for step in self.ordered_steps]
        return replace(self, steps=list({step.id: step for step in steps}.values()))


PRESETS: dict[str, Callable[..., Policy]] = {"cached": Policy.cached}


@lru_cache(maxsize=4096)
def stored_policy(definition: str) -> Policy:
    """A newer release may have stored it. What this one does not understand keeps its default."""
    values = json.loads(definition)
    try:
        return Policy.from_dict(values)
    except InvalidPolicy as error:
        log.warning(
            "Part of the stored policy %r is ignored: %s Upgrade Turnfold.", values.get("name"), error
        )
    if isinstance(steps := values.get("steps"), list):
        named = [{"id": step} if isinstance(step, str) else step for step in steps]
        understood = [step for given in named if (step := _understood(Step, given))]
        # The default steps would send turns to a model, which this policy may never have allowed.
        values["steps"] = understood or [Step("extract")]
    values["selection"] = _understood(Selection, values.get("selection"))
    return _understood(Policy, values) or Policy()


def _understood(cls: type[T], values: object) -> T | None:
    """Made of as many of the values as it accepts."""
    if not isinstance(values, dict):
        return None
    dataclass: Any = cls
    known = {f.name: values[f.name] for f in fields(dataclass) if f.name in values}
    with suppress(InvalidPolicy):
        return cls(**known)
    made, taken = None, dict[str, Any]()
    # Twice, since one value may be valid only beside a later one, as a low `threshold` is beside `keep`.
    for name in [*known, *known]:
        with suppress(InvalidPolicy):
            made = cls(**{**taken, name: known[name]})
            taken[name] = known[name]
    return made


def _registered(step_id: str) -> registry.RegisteredStep:
    if step_id not in registry.STEPS:
        raise InvalidPolicy(
            f"steps has the unknown step {step_id!r}{suggest(step_id, registry.STEPS)}. "
            "Your own steps must be registered first: see TURNFOLD_PLUGINS."
        )
    return registry.STEPS[step_id]


def _steps(values: object) -> tuple[Step, ...]:
    if not isinstance(values, list | tuple):
        raise InvalidPolicy(f"steps is of type {type(values).__name__}; expected a list.")
    steps = [Step(value) if isinstance(value, str) else build(Step, value, "steps") for value in values]
    ids = [step.id for step in steps]
    for step_id in ids:
        if ids.count(step_id) > 1:
            raise InvalidPolicy(f"steps repeats the id {step_id!r}; each step may appear once.")
    return tuple(steps)
