"""What the clients do, as programs. The sync and async clients differ only in how they run them."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from turnfold.context import Context, Report, TurnNumbers
from turnfold.errors import InvalidMessage, InvalidPolicy, WaitTimeout
from turnfold.messages.checks import NewTurn, check_id, check_number, check_query, new_turns
from turnfold.messages.turn import Turn
from turnfold.plugins import load_plugins
from turnfold.policy.assemble import assemble
from turnfold.policy.definition import Policy
from turnfold.policy.engine import StepResources
from turnfold.policy.fields import check_name
from turnfold.settings import Settings
from turnfold.storage import edits, index, policies, schedule, turns
from turnfold.storage.publisher import Publisher
from turnfold.storage.statement import Program, T, Work
from turnfold.storage.views import read_view
from turnfold.text.tokens import Counter, count_text

__all__ = ["Operations", "Program", "T", "deadline_after", "pauses"]


class Operations:
    def __init__(self, settings: Settings, count: Counter | None) -> None:
        self.settings = settings
        self.publisher = Publisher(settings)
        self._resources = StepResources(count=count or count_text, step_seconds=settings.step_seconds)
        load_plugins(settings.plugins)
        count_text("")  # loads the vocabulary now, so that the first request does not wait for it

    def append(
        self,
        id: str,
        messages: object,
        key: str | None = None,
        at: object = None,
        pinned: bool = False,
        policy: object = None,
        joined: bool = False,
    ) -> Program[int]:
        check_id(id, self.settings)
        if key is not None:
            check_id(key, self.settings, "key")
        batch = new_turns(messages, self.settings, pinned=bool(pinned), at=at)
        name: Any = policy.name if isinstance(policy, Policy) else policy
        if name is not None:
            check_name("policy", name)
        if isinstance(policy, Policy):
            yield from _check_stored(policy)
        appended = yield from turns.append(id, batch, key=key, policy=name, in_transaction=joined)
        if appended.became_due:
            self.publisher.wake(id, appended.transaction)
        return appended.last_seq

    def replace_tail(
        self,
        id: str,
        batch: Sequence[NewTurn],
        after: int,
        last_seq: int,
        *,
        keys: Sequence[str | None] | None = None,
        redacted: Sequence[bool] | None = None,
        policy: str | None = None,
    ) -> Program[int]:
        """Puts `batch` in place of the turns after `after`, if the conversation still ends at `last_seq`."""
        appended = yield from turns.append_after(
            id, batch, after, last_seq=last_seq, policy=policy, keys=keys, redacted=redacted
        )
        if appended.became_due:
            self.publisher.wake(id)
        return appended.last_seq

    def context(self, id: str, max_tokens: int | None, query: str | None) -> Program[Context]:
        check_id(id, self.settings)
        if max_tokens is not None:
            check_number(max_tokens, "max_tokens")
        if query is not None:
            check_query(query, self.settings)
        read = yield from read_view(id, self._resources.count)
        if read is None:
            return Context([], 0, None, 0, Report(0, 0, [], TurnNumbers()))
        budget = read.policy.max_tokens if max_tokens is None else max_tokens
        build = partial(assemble, read.view, read.policy, budget, self._resources, due=read.due)
        over_budget = budget is not None and read.view.tokens > budget
        context: Context = (yield Work(build))[0][0] if over_budget else build()
        if query and (read.view.summary.start_after or read.view.summary.changes or context.report.steps):
            room = read.policy.recall_tokens if budget is None else budget - context.tokens
            yield from self._recall(id, query, room, context, read.view.newest_user)
        return context

    def _recall(self, id: str, query: str, room: int, context: Context, newest_user: int) -> Program[None]:
        report = context.report
        present = {seq for seq in report.seqs if seq is not None}
        whole = present.difference(report.cleared, report.shortened)
        recalled = yield from index.recall(id, query, room=room, present=whole, count=self._resources.count)
        if recalled is None:
            return
        # Just before the newest user turn; failing that, after the summary, where no group can be split.
        fallback = report.seqs.index(None) + 1 if None in report.seqs else len(report.seqs)
        place = report.seqs.index(newest_user) if newest_user in present else fallback
        context.messages.insert(place, recalled.message)
        report.seqs.insert(place, None)
        context.tokens += recalled.tokens
        report.recalled = list(recalled.seqs)

    def history(self, id: str, after: int, limit: int | None) -> Program[list[Turn]]:
        limit = None if limit is None else check_number(limit, "limit")
        return turns.history(check_id(id, self.settings), check_number(after, "after"), limit)

    def newest(self, id: str, limit: int) -> Program[list[Turn]]:
        return turns.newest(id, limit)

    def keyed_turns(
        self, id: str, keys: list[str], newest: int, seqs: range
    ) -> Program[list[turns.KeyedTurn]]:
        return turns.keyed(id, keys, newest, seqs)

    def search(self, id: str, query: str, limit: int) -> Program[list[Turn]]:
        query = check_query(query, self.settings)
        return index.search(check_id(id, self.settings), query, limit=check_number(limit, "limit"))

    def compact(self, id: str) -> Program[None]:
        if (yield from schedule.request_fold(check_id(id, self.settings))):
            self.publisher.wake(id)

    def is_caught_up(self, id: str, deadline: float) -> Program[bool]:
        state = yield from schedule.fold_state(check_id(id, self.settings))
        if state.parked:
            raise WaitTimeout(f"the conversation is parked: {state.error} Fix that, then call compact().")
        if state.due and time.monotonic() >= deadline:
            cause = (
                "Workers are busy." if state.has_workers else "No worker is running: start `turnfold worker`."
            )
            raise WaitTimeout(
                f"a fold is still due. {f'Its last error: {state.error}' if state.error else cause}"
            )
        return not state.due

    def rewind(self, id: str, to_seq: int, if_last_seq: int | None = None) -> Program[int]:
        check_id(id, self.settings)
        last_seq, due = yield from edits.rewind(id, check_number(to_seq, "to_seq"), if_last_seq)
        if due:
            self.publisher.wake(id)
        return last_seq

    def redact(self, id: str, seq: int) -> Program[None]:
        if (yield from edits.redact(check_id(id, self.settings), check_number(seq, "seq", 1))):
            self.publisher.wake(id)

    def delete(self, id: str) -> Program[bool]:
        return edits.delete(check_id(id, self.settings))


def deadline_after(timeout: float | None) -> float:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise InvalidMessage(f"timeout is {timeout!r}; expected seconds, or None to wait for ever.")
    return float("inf") if timeout is None else time.monotonic() + timeout


def pauses() -> Iterator[float]:
    """How long `wait` sleeps between looks."""
    pause = 0.004
    while True:
        yield pause
        pause = min(pause * 1.3, 0.2)


def _check_stored(policy: Policy) -> Program[None]:
    """Workers follow the stored policy, so an object that differs from it would be silently ignored."""
    if (yield from policies.read(policy.name)) != policy:
        raise InvalidPolicy(
            f"policy {policy.name!r} is stored with other values; call set_policy. Nothing was stored."
        )
