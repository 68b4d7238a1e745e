"""Lists what is remembered, and lets people correct it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from turnfold.assembly.assemble import Draft
from turnfold.errors import BudgetExceeded, InvalidMessage, UnknownConversation
from turnfold.memory import added
from turnfold.memory.forgotten import describe
from turnfold.memory.secrets import masked
from turnfold.operations import fact_ids
from turnfold.operations.core import Operations
from turnfold.policy.correcting import with_added, with_forgotten, without
from turnfold.policy.engine import StepResources
from turnfold.policy.listing import Listed, listed, stated_in
from turnfold.policy.view import Summary
from turnfold.steps.corrections import Added, Corrections, Forgotten, check_text, local_id
from turnfold.storage import corrections as stored
from turnfold.storage import turns
from turnfold.storage.corrections import Change, Holder, Source
from turnfold.storage.statement import Program, T, Work
from turnfold.storage.views import read_view
from turnfold.tenants import name_in


@dataclass(frozen=True, slots=True)
class KnownFact:
    id: str
    text: str
    conversation: str
    seq: int  # the turn that states it; for an added fact, the last turn at that time
    in_context: bool
    reason: str | None  # why it is not in the context
    kind: str = "other"  # "added" for one from `remember`
    speaker: str = "user"
    date: str | None = None
    replaced_by: int | None = None  # the turn that replaced it
    withdrawn_in: int | None = None  # the turn in which the user asked to have it forgotten


def facts(operations: Operations, id: str | None, user: object) -> Program[list[KnownFact]]:
    if (id is None) == (user is None):
        raise InvalidMessage("facts takes a conversation id or user=; pass exactly one of them.")
    if id is not None:
        return (yield from facts_within(operations, id, None))
    found: list[KnownFact] = []
    for key in (yield from stored.conversations_of(operations.key(user, "user"))):
        entries, _ = yield from _list(operations, key)
        found += (_known(key, each) for each in entries)
    return found


def facts_within(operations: Operations, id: str, max_tokens: int | None) -> Program[list[KnownFact]]:
    """As a read with this budget, or else the policy's, and with no query would show them."""
    key = operations.key(id)
    entries, _ = yield from _list(operations, key, max_tokens)
    return [_known(key, each) for each in entries]


def remember(operations: Operations, id: str, text: str) -> Program[KnownFact]:
    key, line = operations.key(id), check_text(text)
    while True:
        if not (holders := (yield from stored.holders(Source(key)))):
            raise UnknownConversation(
                "there is no such conversation; append its first turn, then add facts. Nothing was stored."
            )
        [holder] = holders
        kept = line if holder.policy.keep_secrets else check_text(masked(line))
        new = Added(local_id(0, kept), holder.last_seq, holder.today.isoformat(), kept)
        change = Change(holder, with_added(holder.corrections, new))
        if (yield from stored.store(Source(key), [change])) is not None:
            break
    operations.drop_cached(key)
    entry = Listed(new.id, added.as_fact(new), None, None)
    if holder.policy.max_tokens is not None:
        entries, _ = yield from _list(operations, key)
        entry = next((each for each in entries if each.id == new.id), entry)
    return _known(key, entry)


def forget(operations: Operations, fact_id: str) -> Program[None]:
    key, seq = fact_ids.place_of(operations, fact_id)

    def is_it(each: Listed | Forgotten) -> bool:
        return fact_ids.public_id(key, seq, each.id) == fact_id

    entries, corrections = yield from _list(operations, key)
    entry = next(filter(is_it, entries), None)
    if entry is None and any(map(is_it, corrections.forgotten)):
        return  # so that a call may be repeated
    # A fold or a trim may have taken it off the list since the caller saw it, while its turn can be recalled.
    if (entry := entry or next(filter(is_it, (yield from _stated_in(key, seq))), None)) is None:
        raise fact_ids.unknown()
    fact, is_added = entry.fact, entry.fact.kind == added.KIND
    # A reply's values may only echo the fact, so they protect no term.
    others = [
        each.fact.text for each in entries if each is not entry and each.fact.role in ("user", fact.role)
    ]
    digests = yield from _computed(partial(describe, fact.text, others))
    source = Source(key, None, entry.id) if is_added else Source(key, fact.seq)
    rewrites: dict[tuple[str, str], _Rewrite] = {}
    while True:
        changes = []
        for holder in (yield from stored.holders(source)):
            new = Forgotten(entry.id, source.seq or 0, holder.last_seq, digests, f"{holder.now.isoformat()}Z")
            corrected = with_forgotten(holder.corrections, new)
            rewrite = rewrites.setdefault((holder.conversation_id, holder.version), _Rewrite())
            yield from rewrite.catch_up(holder, new)
            changes.append(Change(holder, corrected, rewrite.summaries))
        if not changes:
            raise fact_ids.unknown()
        if (due := (yield from stored.store(source, changes))) is not None:
            break
    for change in changes:
        operations.drop_cached(change.holder.conversation_id)
    for each in due:
        operations.publisher.wake(each)


@dataclass
class _Rewrite:
    """One conversation's summaries without a fact. If a fold comes first, only its summary is read next."""

    summaries: list[Summary] = field(default_factory=list)
    last_read: int = 0

    def catch_up(self, holder: Holder, new: Forgotten) -> Program[None]:
        def rewritten(page: list[Summary]) -> list[Summary]:
            return [left for each in page if (left := without(each, [new], holder.policy)) is not each]

        while self.last_read < holder.last_summary and (
            page := (yield from stored.summaries_after(holder.conversation_id, self.last_read))
        ):
            self.summaries += yield from _computed(partial(rewritten, page))
            self.last_read = page[-1].number


def _list(
    operations: Operations, key: str, max_tokens: int | None = None
) -> Program[tuple[list[Listed], Corrections]]:
    count = operations.count
    if (read := (yield from read_view(key, count))) is None:
        return [], Corrections()
    view, policy = read.view, read.policy
    folded = (yield from stored.folded_facts(key)) if view.summary.number else []

    def compute() -> list[Listed]:
        draft = Draft(view, policy, policy.max_tokens if max_tokens is None else max_tokens, count)
        if draft.is_over_budget:
            with suppress(BudgetExceeded):  # `context` raises it; the facts can still be listed
                resources = StepResources(count=count, step_seconds=operations.settings.step_seconds)
                draft.fit(resources)
        return listed(view, draft.view, folded, policy)

    return (yield from _computed(compute)), view.summary.corrections


def _stated_in(key: str, seq: int) -> Program[list[Listed]]:
    if not seq or not (holders := (yield from stored.holders(Source(key)))):
        return []
    near = yield from turns.history(key, limit=3, before=seq + 1)  # for its question, or its frame
    return (yield from _computed(partial(stated_in, seq, near, holders[0].policy)))


def _computed(compute: Callable[[], T]) -> Program[T]:
    [(result,)] = yield Work(compute)
    return cast(T, result)


def _known(key: str, entry: Listed) -> KnownFact:
    fact = entry.fact
    return KnownFact(
        fact_ids.public_id(key, 0 if fact.kind == added.KIND else fact.seq, entry.id),
        fact.text,
        name_in(key),
        fact.seq,
        entry.reason is None,
        entry.reason,
        fact.kind,
        fact.speaker,
        fact.date,
        fact.replaced_by,
        entry.withdrawn_in,
    )
