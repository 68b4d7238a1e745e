"""Chooses a policy's steps and runs them. The worker, `context` and `compact_history` all come here."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from turnfold.errors import QuotaExceeded, StepFailed
from turnfold.memory import added
from turnfold.policy import registry
from turnfold.policy.compressing import Compressed, compress
from turnfold.policy.definition import Step
from turnfold.policy.goals import Fit, Fold, Goal
from turnfold.policy.guard import Metered, run_guarded
from turnfold.policy.trimming import loss_ratio, trim
from turnfold.policy.view import View
from turnfold.steps.handlers import Candidate, SelectorInput
from turnfold.steps.model import Model
from turnfold.text.tokens import Counter, count_text


@dataclass(frozen=True)
class StepResources:
    """What a reduction may use. The defaults are the request path's: no model and no calls."""

    model: Model | None = None
    quota: int = 0
    count: Counter = count_text
    step_seconds: float = 30
    call_seconds: float = 0


@dataclass
class Decision:
    mode: str
    quota: int
    reserve: int
    candidates: list[Candidate] = field(default_factory=list)
    chosen: list[str] = field(default_factory=list)
    ran: list[str] = field(default_factory=list)  # those that changed something
    note: str | None = None


@dataclass
class Reduction:
    view: View
    decision: Decision
    compressed: Compressed | None = None


def reduce(view: View, goal: Goal, resources: StepResources) -> Reduction:
    """Raises QuotaExceeded when a fold has to wait for calls."""
    reduction = _Run(view, goal, resources, dry=False).finish()
    if isinstance(goal, Fit) and reduction.view.summary.added_text and not goal.met(reduction.view):
        reduction.view = _with_fewer_added(reduction.view, goal, resources.count)
        if reduction.view.summary.text is None and not view.summary.text:
            # With no message in front, the steps may have to keep other turns.
            return reduce(replace(view, summary=view.summary.showing("", resources.count)), goal, resources)
    return reduction


def _with_fewer_added(view: View, goal: Fit, count: Counter) -> View:
    """No trim touches the summary's message, and an added fact must not make a read fail."""
    summary = view.summary
    while summary.added_text and not goal.met(view):
        room = count(summary.added_text) - (view.tokens - goal.budget)
        fewer = added.render_within(summary.added, room, count)
        summary = summary.showing(fewer if len(fewer) < len(summary.added_text) else "", count)
        view = replace(view, summary=summary)
    return view


def explain(view: View, goal: Goal, resources: StepResources) -> Decision:
    """The decision that `reduce` would take, with no model call."""
    run = _Run(view, goal, resources, dry=True)
    try:
        run.finish()
    except QuotaExceeded as waiting:
        run.decision.note = str(waiting)
    return run.decision


class _Run:
    def __init__(self, view: View, goal: Goal, resources: StepResources, *, dry: bool) -> None:
        self.goal, self.resources, self.dry = goal, resources, dry
        self.policy, self.selection = goal.policy, goal.policy.selection
        self.steps = {step.id: step for step in self.policy.ordered_steps}
        quota = min(resources.quota, self.policy.max_calls_per_fold)
        self.payable = max(0, quota - self.selection.reserve)
        # What a pool with calls to spare would add. A step that only lacks these is worth waiting for.
        self.lacking = max(0, self.policy.max_calls_per_fold - self.selection.reserve) - self.payable
        self.decision = Decision(self.selection.mode, quota, self.selection.reserve)
        self.result = Reduction(view, self.decision)
        self.start = view
        self.previews: dict[str, View] = {}

    def finish(self) -> Reduction:
        if self.selection.mode == "model":
            order = self._ask_selector()
        else:
            self.decision.candidates = [self._candidate(step, self.payable) for step in self.steps.values()]
            order = self._auto() if self.selection.mode == "auto" else self._in_order()
        for step in order:
            if step.max_calls > self.payable:
                self._wait_for(step.max_calls, f"step {step.id!r}")
                continue
            if step.id not in self.decision.chosen:
                self.decision.chosen.append(step.id)
            if self._apply(step):
                break
        return self.result

    def _candidate(self, step: Step, payable: int) -> Candidate:
        candidate = Candidate(step.id, step.kind, step.max_calls)
        if self.selection.kind not in (None, step.kind):
            return replace(candidate, excluded=f"the selection takes only {self.selection.kind} steps")
        if step.id not in registry.STEPS and isinstance(self.goal, Fold) and not self.dry:
            raise _missing("step", step.id)
        if step.max_calls > payable:
            return replace(
                candidate, excluded=f"its max_calls is {step.max_calls}; the quota pays for {payable}"
            )
        if step.id not in registry.STEPS:
            return replace(candidate, excluded="it is not registered in this process")
        weighed = self.dry or self.selection.mode in ("auto", "model")
        recorded = isinstance(self.goal, Fold) and registry.STEPS[step.id].built_in
        if step.kind == "trim" and step.max_calls == 0 and (weighed or recorded):
            after = self.previews[step.id] = self._trim(step)
            meets = after is not self.start and self.goal.met(after)
            return replace(candidate, loss_ratio=loss_ratio(after), meets_target=meets)
        return candidate

    def _in_order(self, kind: str | None = None) -> list[Step]:
        kind = kind or self.selection.kind
        return [
            step
            for step in self.steps.values()
            if kind in (None, step.kind) and (step.id in registry.STEPS or step.max_calls > self.payable)
        ]

    def _auto(self) -> list[Step]:
        limit = self.selection.max_trim_loss_ratio
        trims = [
            (candidate.loss_ratio, candidate.id)
            for candidate in self.decision.candidates
            if candidate.meets_target and candidate.loss_ratio is not None and candidate.loss_ratio <= limit
        ]
        if trims:
            return [self.steps[min(trims)[1]]]
        self.decision.note = f"no trim meets the target with a loss ratio of at most {limit:g}"
        return self._in_order("compress")

    def _ask_selector(self) -> list[Step]:
        name = str(self.selection.selector)
        owner, selector = f"selector {name!r}", registry.SELECTORS.get(name)
        if selector is None and isinstance(self.goal, Fold) and not self.dry:
            raise _missing("selector", name)
        own_calls = selector.max_calls if selector else 0
        left = max(0, self.payable - own_calls)
        self.decision.candidates = [self._candidate(step, left) for step in self.steps.values()]
        for step in self.steps.values():
            if step.max_calls + own_calls > self.payable:
                self._wait_for(step.max_calls + own_calls, f"{owner} with step {step.id!r}")
        feasible = {c.id: c for c in self.decision.candidates if c.excluded is None}
        if selector is None or own_calls > self.payable:
            why = (
                "is not registered in this process"
                if selector is None
                else "needs calls that the quota lacks"
            )
            self.decision.note = f"{owner} {why}, so nothing was chosen"
            return []
        if not feasible or (self.dry and own_calls):
            self.decision.note = f"{owner} chooses with a model call" if feasible else "no step is feasible"
            return []
        model = Metered(self.resources.model, owner, own_calls)
        turns = tuple(turn for members in self.goal.parts(self.start).groups for turn in members)
        budget = self.goal.budget if isinstance(self.goal, Fit) else None
        request = SelectorInput(tuple(feasible.values()), left, turns, self.start.tokens, budget, model)
        ids = self._call(owner, selector.handler, request, model, selector.built_in, own_calls)
        self.decision.chosen = _checked_choice(ids, feasible, self.payable, owner)
        return [self.steps[step_id] for step_id in self.decision.chosen]

    def _wait_for(self, calls: int, who: str) -> None:
        if (
            isinstance(self.goal, Fold)
            and not self.policy.local_fallback
            and calls <= self.payable + self.lacking
        ):
            raise QuotaExceeded(
                f"{who} waits for calls: it needs {calls}, and the quota pays for {self.payable}."
            )

    def _apply(self, step: Step) -> bool:
        """Returns whether to stop."""
        before = self.result.view
        if self.dry and (step.kind == "compress" or step.max_calls):
            return True
        if step.kind == "trim":
            after = (
                self.previews[step.id]
                if before is self.start and step.id in self.previews
                else self._trim(step)
            )
        else:
            model = Metered(self.resources.model, f"step {step.id!r}", step.max_calls)
            compressed = compress(
                before, self.goal, step, self._runner(step, model), model, self.resources.count
            )
            after = compressed.view
            if after is not before:
                self.result.compressed = compressed
        if after is before:
            return False
        self.result.view = after
        self.decision.ran.append(step.id)
        # A fold stores each piece as it finishes, and comes back for the rest.
        return (step.kind == "compress" and isinstance(self.goal, Fold)) or self.goal.met(after)

    def _trim(self, step: Step) -> View:
        model = Metered(self.resources.model, f"step {step.id!r}", step.max_calls)
        return trim(self.result.view, self.goal, step, self._runner(step, model), model, self.resources.count)

    def _runner(self, step: Step, model: Metered) -> Callable[[Any], Any]:
        known = registry.STEPS[step.id]
        if known.kind != step.kind:
            raise StepFailed(
                f"step {step.id!r} is a {step.kind} in the policy, but is registered as a {known.kind}."
            )
        owner = f"step {step.id!r}"
        return lambda request: self._call(
            owner, known.handler, request, model, known.built_in, step.max_calls
        )

    def _call(
        self,
        owner: str,
        handler: Callable[[Any], Any],
        request: Any,
        model: Metered,
        built_in: bool,
        calls: int,
    ) -> Any:
        try:
            if built_in:
                return handler(request)
            # A copy, so that a handler that edits in place is still checked against the originals.
            own = copy.deepcopy(request, {id(model): model, id(self.resources.count): self.resources.count})
            seconds = self.resources.step_seconds + calls * self.resources.call_seconds
            return run_guarded(owner, lambda: handler(own), seconds)
        finally:
            model.close()
            self.payable -= model.calls


def _checked_choice(ids: object, feasible: dict[str, Candidate], payable: int, owner: str) -> list[str]:
    if isinstance(ids, str) or not isinstance(ids, Sequence) or not all(isinstance(id, str) for id in ids):
        raise StepFailed(f"{owner} must return a list of step ids.")
    # The id itself is not quoted: it may be whatever a model wrote.
    if any(id not in feasible for id in ids):
        raise StepFailed(
            f"{owner} chose an unknown or infeasible step; it was offered {', '.join(feasible)}."
        )
    if len(set(ids)) < len(ids):
        raise StepFailed(f"{owner} repeated a step id.")
    if (calls := sum(feasible[id].max_calls for id in ids)) > payable:
        raise StepFailed(f"{owner} chose steps that declare {calls} calls; the quota pays for {payable}.")
    return list(ids)


def _missing(what: str, name: str) -> StepFailed:
    return StepFailed(
        f"{what} {name!r} is not registered on this worker; add its module to TURNFOLD_PLUGINS."
    )
