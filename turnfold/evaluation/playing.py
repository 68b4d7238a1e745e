"""Appends conversations turn by turn, and lets each fold finish, as a person's pause for thought would."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from turnfold.errors import TurnfoldError
from turnfold.evaluation import timeline
from turnfold.evaluation.metering import Bill, Meter, estimate_folds
from turnfold.evaluation.pipeline import POLICY, STAGED_PAUSE_SECONDS, Pipeline
from turnfold.evaluation.plan import Plan
from turnfold.evaluation.samples import Sample
from turnfold.messages.checks import new_turns
from turnfold.messages.turn import Turn
from turnfold.settings import LOCAL_MODEL
from turnfold.storage import playback, turns
from turnfold.transfer.estimate import Estimate

_POLL_SECONDS = 0.004
_SLOW_POLL_SECONDS = 0.1
_FAILURES_AT_START = 3  # of a model that has never answered
_PADDING = ({"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "You're welcome."})


class EvaluationStopped(TurnfoldError):
    """The run cannot go on, and any figures would mislead."""


@dataclass
class Played:
    """What the worker did with one conversation."""

    id: str  # in the database
    folds: int = 0
    model_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # attempts that failed, by cause
    stuck: str | None = None  # why a fold never finished
    bill: Bill | None = None  # if it was priced


@dataclass
class Player:
    pipeline: Pipeline
    plan: Plan
    progress: Callable[[int, int], None]
    warn: Callable[[str], None]
    _done: int = 0
    _total: int = 0
    _waited: int = 0  # looks since a turn was appended
    _has_folded: bool = False
    _failures: int = 0

    def play(self) -> list[Played]:
        """Stops the worker at the end, so that no late fold changes what is measured."""
        samples, pricing, at_once = self.plan.samples, self.plan.pricing, self.plan.settings.concurrency
        priced = pricing.count_priced(samples) if pricing else 0
        self._total = sum(len(sample.turns) for sample in samples)
        played = [Played(f"eval-{number}") for number in range(1, len(samples) + 1)]
        waiting = deque(map(self._conversation, samples, played, [n < priced for n in range(len(samples))]))
        active: list[Iterator[bool]] = []
        while waiting or active:
            while waiting and len(active) < at_once:
                active.append(waiting.popleft())
            done = self._done
            active = [each for each in active if next(each, False)]
            self._waited = self._waited + 1 if done == self._done else 0
            if self._waited:
                self._pause()
            self.progress(self._done, self._total)
        self.pipeline.worker.kill()
        self._add_totals(played)
        return played

    def _conversation(self, sample: Sample, played: Played, is_priced: bool) -> Iterator[bool]:
        plan, meter = self.plan, None
        if plan.pricing and is_priced:
            meter = Meter(
                self.pipeline.tf, played.id, sample, plan.budgets, plan.recall_tokens, plan.pricing.cache
            )
        for turn, pause in zip(
            sample.turns, timeline.pauses(sample.turns, plan.untimed_seconds), strict=True
        ):
            yield from self._go_quiet(sample, played, pause)
            is_due = self._append(played.id, turn)
            self._done += 1
            # After a fold that never finishes, the rest is stored unfolded, as it would be in service.
            if is_due and not played.stuck:
                yield from self._fold(sample, played)
            if meter:
                meter.note(turn, pause)
                self.progress(self._done, self._total)
        # A worker cannot know that nobody will come back, so this fold is made and paid for too.
        yield from self._go_quiet(sample, played, math.inf)
        if meter:
            played.bill = self._with_summarizer(meter.bill, sample, played.id)
        if sample.values and not played.stuck:
            yield from self._fold_the_rest(sample, played)

    def _go_quiet(self, sample: Sample, played: Played, pause: float) -> Iterator[bool]:
        seconds = self.plan.policy.quiet_seconds
        if seconds is None or pause < seconds or played.stuck:
            return
        if self.pipeline.database.run(playback.go_quiet(played.id, STAGED_PAUSE_SECONDS)):
            self.pipeline.tf.operations.publisher.wake(played.id)
            yield from self._fold(sample, played)

    def _with_summarizer(self, bill: Bill, sample: Sample, id: str) -> Bill:
        plan, database = self.plan, self.pipeline.database
        spent = database.run(playback.progress(id))
        # An endpoint that reports no usage is no more free than a model that is not there.
        if spent.prompt_tokens or not (spent.calls or plan.settings.model_name == LOCAL_MODEL):
            return replace(
                bill, summarizer=Estimate(1, spent.calls, spent.prompt_tokens, spent.completion_tokens)
            )
        folds = database.run(playback.folds_after(id, 0))
        estimate = estimate_folds(sample.turns, folds, plan.policy, replace(plan.settings, model=None))
        return replace(bill, summarizer=estimate, is_estimated=estimate.calls > 0)

    def _append(self, id: str, turn: Turn) -> bool:
        """Says whether a fold fell due, which saves a look at the database after each turn."""
        tf = self.pipeline.tf
        batch = new_turns(turn.message, tf.settings, pinned=turn.pinned, at=turn.created_at)
        if is_due := tf.run(turns.append(id, batch, policy=POLICY)).became_due:
            tf.operations.publisher.wake(id)
        return is_due

    def _fold_the_rest(self, sample: Sample, played: Played) -> Iterator[bool]:
        """Small talk takes the place of the turns that a fold keeps, so that it takes all the others."""
        padding = [_PADDING[n % 2] for n in range(max(self.plan.policy.keep, 2))]
        self.pipeline.tf.append(played.id, padding, at=sample.turns[-1].created_at)
        self.pipeline.tf.compact(played.id)
        yield from self._fold(sample, played)

    def _fold(self, sample: Sample, played: Played) -> Iterator[bool]:
        deadline, seen, was_due = time.monotonic() + self.plan.fold_seconds, None, False
        while True:
            fold = self.pipeline.database.run(playback.progress(played.id))
            if not fold.due:
                self._has_folded |= was_due and fold.last_summary > 0
                return
            was_due = True
            if fold.failed_at != seen and fold.error:
                seen = fold.failed_at
                self._failed(sample, fold.error_kind, fold.error)
            if fold.parked or time.monotonic() > deadline:
                state = "was parked" if fold.parked else f"was still due after {self.plan.fold_seconds:g} s"
                played.stuck = f"a fold {state}. {fold.error or 'Raise --fold-seconds for a slow model.'}"
                return
            yield True

    def _failed(self, sample: Sample, kind: str, error: str) -> None:
        self._failures += 1
        unreachable = kind == "unavailable" and self._failures >= _FAILURES_AT_START
        if not self._has_folded and (kind == "setup" or unreachable):
            raise EvaluationStopped(f"no fold has succeeded: {error}")
        self.warn(f"A fold of {sample.id} failed: {error}")

    def _pause(self) -> None:
        worker = self.pipeline.worker
        if not worker.running:
            last = worker.log.strip().rpartition("\n")[2]
            raise EvaluationStopped(f"the worker exited with status {worker.returncode}. It logged: {last}")
        time.sleep(min(_POLL_SECONDS * (1 + self._waited / 10), _SLOW_POLL_SECONDS))

    def _add_totals(self, played: Sequence[Played]) -> None:
        by_id = {each.id: each for each in played}
        # The log has every failure, where a look at the database can miss one that a retry has cleared.
        for event in self.pipeline.worker.events("fold"):
            if event["outcome"] in ("failed", "parked") and event["conversation"] in by_id:
                by_id[event["conversation"]].failures[event["detail"]] += 1
        for each in played:
            spent = self.pipeline.database.run(playback.progress(each.id))
            each.folds, each.model_calls = spent.last_summary, spent.calls
            each.prompt_tokens, each.completion_tokens = spent.prompt_tokens, spent.completion_tokens
