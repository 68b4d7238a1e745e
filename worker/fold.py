"""One task: fold one piece of one conversation."""

import contextlib
import logging
import random
import time
from dataclasses import dataclass
from typing import Any

from turnfold import tracing
from turnfold.errors import (
    EncoderUnavailable,
    ModelError,
    QuotaExceeded,
    StepFailed,
    StorageUnavailable,
    TurnfoldError,
)
from turnfold.policy.definition import stored_policy
from turnfold.policy.engine import StepResources
from turnfold.policy.fold import Attempts, Folded, conclude, plan
from turnfold.policy.guard import describe
from turnfold.storage import folds, index, user_memory, vectors
from turnfold.storage.backlog import read_backlog
from turnfold.storage.folds import Retry, Spent
from turnfold.storage.lanes import Claim
from turnfold.summarizers.narrowing import Narrowed
from turnfold.worker import metrics, retries
from turnfold.worker.logs import bug, event
from turnfold.worker.quota import QuotaModel
from turnfold.worker.runtime import Runtime

_STORE_TRIES = 5  # while Postgres takes other writes
_ENCODING_SECONDS = 1  # in one task, so that a long history holds no slot
_SWEEPS_TO_RETURN = 3
_LEVELS = {
    "failed": logging.WARNING,
    "parked": logging.ERROR,
    "idle": logging.DEBUG,
    "waiting": logging.DEBUG,
}


@dataclass
class Outcome:
    name: str  # folded, idle, skipped, discarded, waiting, failed or parked; to Flower also gave way
    detail: str = ""
    error_kind: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.detail}".strip()


def fold(runtime: Runtime, named: str) -> Outcome:
    started, spent, conversation_id = time.monotonic(), Spent(), named
    with tracing.span("fold") as attributes:
        try:
            with runtime.leases.hold(named, runtime.providers.quotas) as lease:
                if lease is not None and (conversation_id := lease.conversation_id) != named:
                    runtime.sweeper.requeue(named)
                outcome = Outcome("idle") if lease is None else _Fold(runtime, lease, spent, started).run()
        except StorageUnavailable as error:
            outcome = Outcome("failed", f"(storage): {error}", "storage")
        finally:
            attributes["key"] = conversation_id
        attributes.update(vars(spent), outcome=outcome.name, error=outcome.error_kind)
    seconds = time.monotonic() - started
    metrics.record_fold(outcome.name, seconds)
    level = _LEVELS.get(outcome.name, logging.INFO)
    fields = {"outcome": outcome.name, "detail": outcome.detail, "seconds": round(seconds, 3), **vars(spent)}
    event("fold", level, conversation=conversation_id, **fields)
    if conversation_id != named:
        return Outcome("gave way", f"to another conversation: {outcome}")
    return outcome


class _Fold:
    def __init__(self, runtime: Runtime, lease: Claim, spent: Spent, started: float) -> None:
        self.runtime, self.lease, self.spent, self.started = runtime, lease, spent, started
        self.database, self.settings = runtime.database, runtime.settings
        self.attempts = Attempts()
        self.metered: QuotaModel | None = None
        self.model: Narrowed | None = None
        self.refusal: ModelError | None = None
        try:
            provider = runtime.providers.of(lease)
        except ModelError as error:
            provider, self.refusal = None, error
        if provider:
            self.settings = provider.settings
            self.metered = QuotaModel(provider, lease, spent)
            seconds = self.settings.call_seconds
            self.model = Narrowed(self.metered, lease.summary.text, seconds, lease.piece_window)

    def run(self) -> Outcome:
        try:
            return self._fold()
        except QuotaExceeded as error:
            return self._wait(error)
        except TurnfoldError as error:
            return self._fail(error)
        except Exception as error:
            bug(error, conversation=self.lease.conversation_id)
            return self._fail(StepFailed(f"the fold raised {describe(error)}."))

    def _fold(self) -> Outcome:
        lease, metered, model = self.lease, self.metered, self.model
        policy = stored_policy(lease.definition)
        if model is None and self.refusal is None:
            policy = policy.with_local_summarizer()
        if lease.strikes >= self.settings.max_attempts and not lease.parked:
            raise StepFailed("its lease lapsed again and again: workers die or freeze while they fold it.")
        if lease.reindex_from is not None:
            self.database.run(
                index.reindex_block(
                    lease.conversation_id, lease.token, lease.reindex_from, lease.folded_through
                )
            )
        if not lease.is_due(policy):
            return self._without_a_fold()

        window = model.window if model else self.settings.model_window
        backlog = self.database.run(read_backlog(lease, policy, window))
        planned = plan(backlog)
        if planned is None:
            return self._without_a_fold()
        view, goal = planned
        if lease.has_user:
            self.database.run(user_memory.fall_behind(lease))
        # Indexed first, so that recall and search keep up even while the model is down.
        self.database.run(index.index_turns(lease.conversation_id, lease.token, goal.cut, backlog.turns))
        self._encode()
        if self.refusal and policy.calls_a_model:
            raise self.refusal

        def resources() -> StepResources:
            most = policy.max_calls_per_fold - self.spent.calls
            quota = metered.quota(most) if metered else most
            return StepResources(
                model, quota, step_seconds=self.settings.step_seconds, call_seconds=self.settings.call_seconds
            )

        # No connection is held here: a slow model must not use them up.
        reduction = self.attempts.reduce(view, goal, resources, lease.strikes)
        folded = conclude(backlog, goal, reduction)
        return self._finish(folded, skipped_through=max(goal.cut, lease.last_seq - policy.keep))

    def _without_a_fold(self) -> Outcome:
        if self.lease.has_user:
            self.database.run(user_memory.refresh(self.lease))
        self._encode()
        return self._finish(None)

    def _encode(self) -> None:
        if encoder := self.runtime.encoder:
            id, token = self.lease.conversation_id, self.lease.token
            try:
                self.database.run(vectors.encode_turns(id, token, encoder, _ENCODING_SECONDS))
            except EncoderUnavailable as error:
                event("encoding_failed", logging.WARNING, conversation=id, error=str(error))

    def _finish(self, folded: Folded | None, skipped_through: int = 0) -> Outcome:
        record: dict[str, Any] = {
            "model": self.model.name if self.model and self.spent.calls else None,
            "seconds": time.monotonic() - self.started,
            "worker": self.runtime.name,
        }
        self.runtime.leases.done_computing(self.lease)
        self._note_piece_window(keep=folded is not None and folded.more)
        due = self._store(folded, record, skipped_through)
        if due is None:
            return Outcome("discarded")
        if due:
            # To the back of the queue after each piece, so that a long backlog holds no slot.
            self.runtime.sweeper.requeue(self.lease.conversation_id)
        if folded is None:
            return Outcome("skipped", "(the policy chose no step)") if skipped_through else Outcome("idle")
        metrics.record_wait(self.lease.waited)
        return Outcome("folded", f"{folded.first_seq}-{folded.last_seq} by {folded.step}")

    def _store(self, folded: Folded | None, record: dict[str, Any], skipped_through: int) -> bool | None:
        """A paid reply is worth waiting out a restart of Postgres. Repeating the write is harmless."""
        seconds = self.settings.lease_seconds
        deadline, refusals = time.monotonic() + seconds, 0
        while True:
            try:
                return self.database.run(
                    folds.finish(self.lease, folded, self.spent, record, skipped_through)
                )
            except StorageUnavailable:
                with contextlib.suppress(StorageUnavailable):
                    refusals += self.database.run(folds.renew([self.lease], seconds))
                if refusals >= _STORE_TRIES or time.monotonic() > deadline:
                    raise
                time.sleep(seconds / 30)

    def _note_piece_window(self, *, keep: bool) -> None:
        # If this is lost, the next attempt learns it again.
        with contextlib.suppress(StorageUnavailable):
            tokens = self.model.limit if self.model and keep else None
            self.database.run(folds.set_piece_window(self.lease, tokens))

    def _wait(self, error: QuotaExceeded) -> Outcome:
        self.runtime.leases.done_computing(self.lease)
        paused = self.metered is not None and self.metered.is_paused
        delay = retries.backoff(0, self.settings.retry_seconds, random.random(), self.lease.provider_paused)
        retry = Retry(delay)
        if self.metered and not paused:
            limit = self.metered.wait_for_quota(delay + _SWEEPS_TO_RETURN * self.settings.sweep_seconds)
            retry = Retry(delay, "quota", f"{error} See {limit}.")
        retry = retry._replace(strikes=self.attempts.refused, parked=self.lease.parked)
        self.database.run(folds.hand_back(self.lease, retry, self.spent))
        return Outcome("waiting", "for the provider" if paused else "for quota")

    def _fail(self, error: TurnfoldError) -> Outcome:
        self.runtime.leases.done_computing(self.lease)
        retry = retries.after_failure(
            error, self.attempts.refused, self.lease, self.settings, random.random(), self.spent.calls > 0
        )
        # A refusal without a call means that the pieces have become too small to hold a prompt.
        self._note_piece_window(keep=retry.kind != "rejected" or self.spent.calls > 0)
        if not self.database.run(folds.hand_back(self.lease, retry, self.spent)):
            return Outcome("discarded")
        metrics.record_failure(str(retry.kind))
        # What all users of an endpoint suffer from is logged once, by whoever finds it.
        shared = isinstance(error, ModelError) and error.kind in ("setup", "rate_limited")
        detail = f"({retry.kind}){'' if shared else f': {error}'}"
        return Outcome("parked" if retry.parked else "failed", detail, retry.kind)
