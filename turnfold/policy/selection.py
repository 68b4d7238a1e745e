"""How a policy chooses among its steps."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from turnfold.errors import InvalidPolicy
from turnfold.policy.fields import build, check_choice, check_whole
from turnfold.text.spelling import suggest

Kind = Literal["trim", "compress"]
Mode = Literal["sequence", "fixed", "auto", "model"]
KINDS = ("trim", "compress")

SELECTION_MODES: Mapping[str, str] = MappingProxyType(
    {
        "sequence": "The steps in order, until the target is met.",
        "fixed": "Only the steps of one `kind`, in order, until the target is met.",
        "auto": "A trim that loses at most `max_trim_loss_ratio`, else a compression.",
        "model": "The steps that the registered `selector` returns.",
    }
)


@dataclass(frozen=True)
class Selection:
    mode: Mode = "sequence"
    kind: Kind | None = None
    max_trim_loss_ratio: float = 0.25
    reserve_calls: int = 1
    selector: str | None = None

    def __post_init__(self) -> None:
        check_choice("selection.mode", self.mode, SELECTION_MODES)
        check_whole("selection.reserve_calls", self.reserve_calls, 0)
        ratio = self.max_trim_loss_ratio
        if isinstance(ratio, bool) or not isinstance(ratio, int | float) or not 0 <= ratio <= 1:
            raise InvalidPolicy(f"selection.max_trim_loss_ratio is {ratio!r}; expected a number from 0 to 1.")
        if self.mode == "fixed" or self.kind is not None:
            check_choice("selection.kind", self.kind, KINDS)
        if self.mode == "model" and not (isinstance(self.selector, str) and self.selector):
            raise InvalidPolicy("selection.selector is missing; mode 'model' needs one, such as 'ask_model'.")
        for name, mode in (("kind", "fixed"), ("selector", "model")):
            if getattr(self, name) is not None and self.mode != mode:
                raise InvalidPolicy(f"selection.{name} applies only to mode {mode!r}, not {self.mode!r}.")

    @property
    def reserve(self) -> int:
        return self.reserve_calls if self.mode in ("auto", "model") else 0


def validate_selection(
    selection: Selection | Mapping[str, Any] | None, selectors: Collection[str]
) -> Selection:
    """Returns the checked selection. `selectors` holds the names that are registered."""
    checked = Selection() if selection is None else build(Selection, selection, "selection")
    if checked.selector is not None and checked.selector not in selectors:
        hint = suggest(checked.selector, selectors)
        raise InvalidPolicy(f"selection.selector {checked.selector!r} is not registered{hint}.")
    return checked
