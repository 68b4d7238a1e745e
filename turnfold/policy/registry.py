"""The steps and selectors that this process can run."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from turnfold.errors import InvalidPolicy
from turnfold.memory.extract import extract
from turnfold.policy.fields import check_choice, check_name, check_whole
from turnfold.policy.selection import KINDS, Kind
from turnfold.policy.selector import ask_model
from turnfold.policy.trims import clear_tool_results, drop_oldest
from turnfold.steps.handlers import Selector

Handler = TypeVar("Handler", bound=Callable[[Any], Any])


class RegisteredStep(NamedTuple):
    handler: Callable[[Any], Any]
    kind: Kind
    max_calls: int
    params: Mapping[str, type] | None = None  # None accepts any
    built_in: bool = False


class RegisteredSelector(NamedTuple):
    handler: Selector
    max_calls: int
    built_in: bool = False


# `turnfold.summarizers` adds the step that calls a model.
STEPS = {
    "extract": RegisteredStep(extract, "compress", 0, {}, built_in=True),
    "clear_tool_results": RegisteredStep(clear_tool_results, "trim", 0, {}, built_in=True),
    "drop_oldest": RegisteredStep(drop_oldest, "trim", 0, {}, built_in=True),
}
SELECTORS = {"ask_model": RegisteredSelector(ask_model, 1, built_in=True)}


def register_step(id: str, *, kind: Kind, max_calls: int = 1) -> Callable[[Handler], Handler]:
    """Decorates a handler: TrimInput to turns, or CompressInput to a summary's text."""
    _check("step", id, max_calls, id in STEPS and STEPS[id].built_in)
    check_choice(f"the kind of step {id!r}", kind, KINDS)

    def register(handler: Handler) -> Handler:
        STEPS[id] = RegisteredStep(handler, kind, max_calls)
        return handler

    return register


def register_selector(name: str, *, max_calls: int = 1) -> Callable[[Handler], Handler]:
    """Decorates a selector: SelectorInput to step ids."""
    _check("selector", name, max_calls, name in SELECTORS and SELECTORS[name].built_in)

    def register(handler: Handler) -> Handler:
        SELECTORS[name] = RegisteredSelector(handler, max_calls)
        return handler

    return register


def _check(what: str, name: str, max_calls: int, built_in: bool) -> None:
    check_name(f"the {what}'s name", name)
    check_whole(f"max_calls of {what} {name!r}", max_calls, 0)
    if built_in:
        raise InvalidPolicy(f"{name!r} is a built-in {what}; register yours under another name.")
