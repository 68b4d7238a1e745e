"""A tenant's appends, reads and edits."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from turnfold.assembly.assemble import Draft
from turnfold.assembly.division import Division
from turnfold.assembly.requests import RecentReads
from turnfold.context import Context, Report, TurnNumbers
from turnfold.encoders.configured import ClientEncoder
from turnfold.encoders.registry import Encoder
from turnfold.errors import BudgetExceeded, EncoderUnavailable, InvalidMessage, InvalidPolicy, WaitTimeout
from turnfold.formats import as_written, role_of
from turnfold.memory.reuse import RecentResults
from turnfold.memory.withdrawal import without_withdrawn
from turnfold.messages.checks import (
    MAX_SEQ,
    NewTurn,
    check_id,
    check_number,
    check_query,
    new_turns,
    with_metadata,
)
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import counter
from turnfold.messages.turn import Turn
from turnfold.operations import spans
from turnfold.operations.recalling import Matching, recall, recall_again, search
from turnfold.operations.user_facts import UserFacts, user_facts
from turnfold.plugins import load_plugins
from turnfold.policy.definition import Policy
from turnfold.policy.engine import StepResources
from turnfold.policy.fields import check_name
from turnfold.settings import Settings
from turnfold.storage import edits, policies, schedule, turns, user_memory
from turnfold.storage.others import Others, RecentOthers
from turnfold.storage.publisher import Publisher
from turnfold.storage.statement import Program, T, Work
from turnfold.storage.views import Read, read_view, read_withdrawals
from turnfold.tenants import DEFAULT, Tenant
from turnfold.text.tokens import Counter, count_text


class Operations:
    """Methods take a tenant's own ids. All that is below them takes keys."""

    def __init__(self, settings: Settings, count: Counter | None, encoder: Encoder | None = None) -> None:
        self.settings = settings
        self.tenant = DEFAULT
        self.is_confined = False
        self.publisher = Publisher(settings)
        self._resources = StepResources(count=counter(settings, count), step_seconds=settings.step_seconds)
        self._reads = RecentReads()
        self._results = RecentResults()
        self._others = RecentOthers()
        load_plugins(settings.plugins)
        chosen = settings.encoder if encoder is None else encoder
        self._encoder = None if chosen is None else ClientEncoder(chosen)
        count_text("")  # loads the vocabulary now, so that the first request does not wait for it

    def confined_to(self, tenant: str) -> Self:
        if self.is_confined:
            raise InvalidMessage(
                "this client is confined to a tenant; call tenant() on the one that made it."
            )
        return copy_with(self, tenant=Tenant(tenant), is_confined=True)

    @property
    def count(self) -> Counter:
        return self._resources.count

    @property
    def reads(self) -> RecentReads:
        return self._reads

    @property
    def encoder(self) -> ClientEncoder | None:
        return self._encoder

    def key(self, name: object, what: str = "conversation id") -> str:
        return self.tenant.key(check_id(name, self.settings, what))

    def policy_name(self, policy: object) -> Program[str | None]:
        """Workers follow the stored policy, so an object that differs from it would be silently ignored."""
        name: Any = policy.name if isinstance(policy, Policy) else policy
        if name is None:
            return None
        check_name("policy", name)
        if isinstance(policy, Policy) and (yield from policies.read(name, self.tenant)) != policy:
            raise InvalidPolicy(
                f"policy {name!r} is stored with other values; call set_policy. Nothing was stored."
            )
        return str(name)

    @spans.append
    def append(
        self,
        id: str,
        messages: object,
        key: str | None = None,
        at: object = None,
        pinned: bool = False,
        policy: object = None,
        joined: bool = False,
        user: object = None,
        metadata: object = None,
    ) -> Program[int]:
        id = self.key(id)
        if key is not None:
            check_id(key, self.settings, "key")
        batch = new_turns(messages, self.settings, pinned=bool(pinned), at=at)
        if metadata is not None:
            batch = with_metadata(batch, metadata, self.settings)
        owner = None if user is None else self.key(user, "user")
        name = None if policy is None else (yield from self.policy_name(policy))
        request = self._reads.behind(id, batch)
        appended = yield from turns.append(
            id, batch, key=key, policy=name, in_transaction=joined, request=request, user=owner
        )
        self._reads.note_append(id, batch)
        if appended.became_due:
            self.publisher.wake(id, appended.transaction)
        return appended.last_seq

    @spans.append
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
        user: object = None,
    ) -> Program[int]:
        """Puts `batch` in place of the turns after `after`, if the conversation still ends at `last_seq`."""
        id, owner = self.key(id), None if user is None else self.key(user, "user")
        if after < last_seq:
            self.drop_cached(id)
        request = self._reads.behind(id, batch)
        appended = yield from turns.append_after(
            id,
            batch,
            after,
            last_seq=last_seq,
            policy=policy,
            keys=keys,
            redacted=redacted,
            request=request,
            user=owner,
        )
        self._reads.note_append(id, batch)
        if appended.became_due:
            self.publisher.wake(id)
        return appended.last_seq

    @spans.context
    def context(
        self,
        id: str,
        max_tokens: int | None,
        query: str | None,
        recall_tokens: int | None = None,
        scope: str = "conversation",
    ) -> Program[Context]:
        id = self.key(id)
        if max_tokens is not None:
            check_number(max_tokens, "max_tokens")
        if recall_tokens is not None:
            check_number(recall_tokens, "recall_tokens")
        if query is not None:
            check_query(query, self.settings)
        check_scope(scope)
        count = self._resources.count
        most = max_tokens and min(max_tokens, MAX_SEQ)
        read = yield from read_view(id, count, fits=True, max_tokens=most)
        if read and read.held_back and _draft(read, max_tokens, count).is_over_budget:
            read = yield from read_view(id, count, newest=True, fits=True, max_tokens=most)
        if read is None:
            self._results.forget(id)
            return Context([], 0, None, 0, Report(0, 0, [], TurnNumbers()))
        draft = _draft(read, max_tokens, count)
        if draft.recalled_before is not None and (yield from recall_again(id, draft)):
            self._results.forget(id)
            context = draft.finish(due=read.due)
        elif scope == "user" and (others := (yield from self._read_others(id, bool(query)))):
            facts = user_facts(others, draft, recall_tokens, recalls=bool(query))
            try:
                context = yield from self._complete(id, read, draft, query, recall_tokens, others, facts)
            except BudgetExceeded:
                if facts is None:
                    raise
                draft = _draft(read, max_tokens, count)  # the conversation's own turns come first
                context = yield from self._complete(id, read, draft, query, recall_tokens, others)
        else:
            context = yield from self._complete(id, read, draft, query, recall_tokens)
        if not read.policy.keep_thinking:
            awaits_reply = bool(context.messages) and role_of(context.messages[-1]) in ("user", "tool")
            self._reads.note_read(id, draft.request, awaits_reply=awaits_reply)
        return context

    def _complete(
        self,
        id: str,
        read: Read,
        draft: Draft,
        query: str | None,
        cap: int | None,
        others: Others | None = None,
        facts: UserFacts | None = None,
    ) -> Program[Context]:
        budget, matching = draft.budget, Matching()
        if facts:
            draft.budget, cap = budget and budget - facts.tokens, cap and cap - facts.tokens
        if query:
            fit = partial(self._fit, id, draft)
            matching = yield from recall(id, query, draft, cap, self._encoder, fit, others=others)
        else:
            yield from self._fit(id, draft, None)
        draft.budget = budget
        if facts and draft.add_own(facts.message, facts.tokens, from_elsewhere=True):
            matching = matching._replace(elsewhere=[*facts.sources, *matching.elsewhere])
        context = draft.finish(due=read.due)
        report = context.report
        report.matched_by, report.encoder_note, report.elsewhere = matching
        report.unread_conversations = others.unread if others else 0
        return context

    def _read_others(self, id: str, with_vectors: bool) -> Program[Others | None]:
        vectorizer = None
        if with_vectors and self._encoder:
            with suppress(EncoderUnavailable):  # recall reports it
                [(vectorizer,)] = yield Work(self._encoder.get)
        return (yield from self._others.read(id, vectorizer))

    def _fit(self, id: str, draft: Draft, division: Division | None) -> Program[None]:
        def fit() -> None:
            with self._results.of(id):
                draft.fit(self._resources, division)

        if division or draft.is_over_budget:
            yield Work(fit)
        else:
            self._results.forget(id)

    def history(
        self, id: str, after: int, limit: int | None, before: int | None = None
    ) -> Program[list[Turn]]:
        limit = None if limit is None else check_number(limit, "limit")
        before = None if before is None else check_number(before, "before")
        return _as_written(turns.history(self.key(id), check_number(after, "after"), limit, before))

    def quotable_text(self, id: str, turn: Turn) -> Program[str]:
        """A turn's text without what was forgotten."""
        withdrawals = yield from read_withdrawals(self.key(id))
        return without_withdrawn(turn.seq, plain_text(turn.message), withdrawals)

    def newest(self, id: str, limit: int) -> Program[list[Turn]]:
        return turns.newest(self.key(id), limit)

    def keyed_turns(
        self, id: str, keys: list[str], newest: int, seqs: range
    ) -> Program[list[turns.KeyedTurn]]:
        return turns.keyed(self.key(id), keys, newest, seqs)

    def search(self, id: str, query: str, limit: int, scope: str = "conversation") -> Program[list[Turn]]:
        query = check_query(query, self.settings)
        id, limit = self.key(id), check_number(limit, "limit")
        others = (yield from self._read_others(id, True)) if check_scope(scope) == "user" else None
        return (yield from _as_written(search(id, query, limit, self._encoder, others)))

    def compact(self, id: str) -> Program[None]:
        id = self.key(id)
        if (yield from schedule.request_fold(id)):
            self.publisher.wake(id)

    def is_caught_up(self, id: str, deadline: float) -> Program[bool]:
        state = yield from schedule.fold_state(self.key(id))
        if state.parked:
            raise WaitTimeout(f"the conversation is parked: {state.error} Fix that, then call compact().")
        if state.due and time.monotonic() >= deadline:
            cause = (
                "Workers are busy." if state.has_workers else "No worker is running: start `turnfold worker`."
            )
            raise WaitTimeout(
                f"a fold is still due. {f'Its last error: {state.error}' if state.error else cause}"
            )
        if state.due or time.monotonic() >= deadline:
            return not state.due
        is_behind, wake = yield from user_memory.hurry(self.key(id))
        if wake:
            self.publisher.wake(self.key(id))
        return not is_behind

    def rewind(self, id: str, to_seq: int, if_last_seq: int | None = None) -> Program[int]:
        id = self.key(id)
        self.drop_cached(id)
        last_seq, due = yield from edits.rewind(id, check_number(to_seq, "to_seq"), if_last_seq)
        if due:
            self.publisher.wake(id)
        return last_seq

    def redact(self, id: str, seq: int) -> Program[None]:
        id = self.key(id)
        self._results.forget(id)
        if (yield from edits.redact(id, check_number(seq, "seq", 1))):
            self.publisher.wake(id)

    def delete(self, id: str) -> Program[bool]:
        id = self.key(id)
        self.drop_cached(id)
        return edits.delete(id)

    def drop_cached(self, key: str) -> None:
        """What this process remembers of a conversation, once it is edited."""
        self._reads.forget(key)
        self._others.clear()
        self._results.forget(key)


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


def copy_with(original: T, **attributes: object) -> T:
    """`tenant()` is called in every request, and `copy.copy` takes several times as long."""
    copy = object.__new__(type(original))
    copy.__dict__ = original.__dict__ | attributes
    return copy


def check_scope(scope: object) -> object:
    if scope not in ("conversation", "user"):
        raise InvalidMessage('scope is neither "conversation" nor "user"; pass one of these.')
    return scope


def _draft(read: Read, max_tokens: int | None, count: Counter) -> Draft:
    return Draft(read.view, read.policy, read.policy.max_tokens if max_tokens is None else max_tokens, count)


def _as_written(read: Program[list[Turn]]) -> Program[list[Turn]]:
    found = yield from read
    return [
        t if (message := as_written(t.message)) is t.message else replace(t, message=message) for t in found
    ]
