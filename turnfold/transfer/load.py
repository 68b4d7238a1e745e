"""Imports a file in two passes: the first checks everything, and only the second writes.

A conversation's stored turns are its record of progress. They must be the file's first turns, or
begin with all of the file's, so a second run or a second process stores nothing twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple

from turnfold.errors import ConversationChanged, InvalidFile, InvalidMessage, InvalidPolicy, UserConflict
from turnfold.messages.checks import NewTurn, check_id, check_metadata, new_turn
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.steps.corrections import Corrections, load_corrections
from turnfold.storage import policies, transfer, turns
from turnfold.storage.database import Database
from turnfold.storage.transfer import Details, State
from turnfold.tenants import DEFAULT, Tenant
from turnfold.text.spelling import suggest
from turnfold.transfer.corrections import joined, read_corrections, restore_corrections
from turnfold.transfer.details import details_of
from turnfold.transfer.estimate import Backlog, Estimate
from turnfold.transfer.files import Progress
from turnfold.transfer.records import Conversation, SourceTurn, broken, shown
from turnfold.transfer.spool import Spool

BATCH_TURNS = 500

_BATCH_CHARACTERS = 4 << 20
_LOOKUP = 200
_LISTED_CONFLICTS = 10

Batch = list[tuple[SourceTurn, NewTurn]]


class Choices(NamedTuple):
    policy: str | None = None  # for the conversations that the import creates
    policies: Literal["keep", "replace"] | None = None  # where the file's and the stored one differ
    skip_conflicts: bool = False
    tenant: Tenant | None = DEFAULT  # None lets each line of an export name its own
    user: str | None = None  # to whom all of the file belongs


class _Target(NamedTuple):
    """A file's conversation, and where it goes."""

    conversation: Conversation
    tenant: Tenant
    key: str
    details: Details
    corrections: Corrections
    state: State = State()


@dataclass(slots=True)
class Tally:
    conversations: int = 0  # that gain turns
    turns: int = 0
    known_turns: int = 0
    conflicts: int = 0
    first_conflicts: list[str] = field(default_factory=list)

    def add_conflict(self, conflict: "Conflict") -> None:
        self.conflicts += 1
        if self.conflicts <= _LISTED_CONFLICTS:
            self.first_conflicts.append(str(conflict))


class Conflict(InvalidFile):
    """The stored conversation is not the file's."""


def _differs(conversation: Conversation, turn: SourceTurn) -> Conflict:
    return Conflict(
        f"{conversation.source}, line {turn.line}: turn {turn.seq} of conversation "
        f"{shown(conversation.id)} differs from the turn that is stored."
    )


def _not_theirs(conversation: Conversation, cause: str = "for another user") -> Conflict:
    place = f"{conversation.source}, line {conversation.line}"
    return Conflict(f"{place}: conversation {shown(conversation.id)} is stored {cause}.")


def _check_user(target: _Target) -> None:
    """A file can claim a conversation that has no user only by holding all of its turns."""
    conversation, state, user = target.conversation, target.state, target.details.user
    if user and state.user not in (None, user):
        raise _not_theirs(conversation)
    if user and state.user is None and state.last_seq > conversation.size:
        raise _not_theirs(conversation, "with no user, and with more turns than the file has")


def _check_corrections(target: _Target) -> None:
    """Together with the stored ones, they may pass a limit."""
    if any(target.corrections) and target.state.corrections:
        try:
            joined(load_corrections(target.state.corrections), target.corrections)
        except InvalidMessage as error:
            raise _refused(target.conversation, target.conversation.line, error) from None


def _refused(conversation: Conversation, line: int, error: InvalidMessage) -> InvalidFile:
    return broken(conversation.source, line, str(error).removesuffix(" Nothing was stored."))


def _unsettled(batch: Batch, state: State) -> Iterator[Turn]:
    for turn, new in batch:
        if turn.seq > state.settled_seq:
            pinned = turn.pinned or (turn.seq == 1 and new.role == "system")
            yield Turn(turn.seq, turn.message, turn.created_at, new.tokens, pinned)


class Import:
    """Without a database, `check` sees an empty store."""

    def __init__(self, settings: Settings, database: Database | None, choices: Choices) -> None:
        self.stored = Tally()
        self.new_policies: dict[Tenant, list[Policy]] = {}
        self._settings = settings
        self._database = database
        self._choices = choices
        self._policies: dict[Tenant, dict[str, Policy]] = {}
        self._policies_of(choices.tenant or DEFAULT)
        if choices.user is not None:
            check_id(choices.user, settings, "user")

    def check(self, file: Spool, progress: Progress, estimate: Estimate | None = None) -> Tally:
        """Counts what `store` would write. Raises for all that would stop it halfway."""
        self._check_policies(file)
        tally, seen = Tally(), 0
        for target in self._targets(file):
            conversation, state, policy = target.conversation, target.state, self._policy_of(target)
            backlog = Backlog(policy, self._settings) if estimate else None
            try:
                _check_user(target)
                _check_corrections(target)
                for batch in self._batches(conversation):
                    self._compare(target, batch, state.last_seq)
                    if backlog:
                        backlog.extend(_unsettled(batch, state))
                    progress(seen + batch[-1][0].seq, file.turns)
            except Conflict as conflict:
                tally.add_conflict(conflict)
            else:
                tally.known_turns += min(conversation.size, state.last_seq)
                if conversation.size > state.last_seq:
                    tally.conversations += 1
                    tally.turns += conversation.size - state.last_seq
                    if backlog and estimate:
                        backlog.add_to(estimate)
            seen += conversation.size
        if tally.conflicts and not self._choices.skip_conflicts:
            others = tally.conflicts - len(tally.first_conflicts)
            raise InvalidFile(
                "\n".join(tally.first_conflicts)
                + (f"\n{others:,} more conversations differ." if others else "")
                + "\nPass --skip-conflicts to import the rest, or --prefix to import under other ids."
            )
        return tally

    def store(self, file: Spool, progress: Progress) -> None:
        """Wakes no worker: the sweep admits imported backlogs a few at a time, between live conversations."""
        assert self._database
        for tenant, new in self.new_policies.items():
            self._database.run(policies.store(*new, tenant=tenant))
        seen = 0
        for target in self._targets(file):
            try:
                _check_user(target)
                for seq in self._store(self._database, target):
                    progress(seen + seq, file.turns)
            except (Conflict, UserConflict) as error:
                conflict = error if isinstance(error, Conflict) else _not_theirs(target.conversation)
                if not self._choices.skip_conflicts:
                    raise InvalidFile(f"{conflict} It was written to during the import.") from None
                self.stored.add_conflict(conflict)
            seen += target.conversation.size
            progress(seen, file.turns)

    def _store(self, database: Database, target: _Target) -> Iterator[int]:
        conversation, _, key, details, corrections, state = target
        if conversation.size < state.last_seq:
            return
        is_new, has_turns_to_add = state.policy is None, conversation.size > state.last_seq
        policy = self._choices.policy or conversation.policy if is_new else None
        if (is_new or (details.user and not state.user)) and (any(corrections) or not has_turns_to_add):
            database.run(turns.append(key, [], policy=policy, user=details.user))
        if any(corrections):  # before the turns, or a fold could meet a forgotten fact first
            database.run(restore_corrections(key, corrections))
        if has_turns_to_add:
            yield from self._store_turns(database, target, policy)
        if any(details._replace(user=None)):
            database.run(transfer.restore(key, details, conversation.size))

    def _store_turns(self, database: Database, target: _Target, policy: str | None) -> Iterator[int]:
        key, last_seq, counted = target.key, target.state.last_seq, False
        for batch in self._batches(target.conversation):
            while rest := self._compare(target, batch, last_seq):
                if last_seq + 1 != rest[0][0].seq:  # rewound or deleted meanwhile
                    raise _differs(target.conversation, rest[0][0])
                program = turns.append_after(
                    key,
                    [new for _, new in rest],
                    last_seq,
                    policy=None if counted else policy,
                    keys=[turn.key for turn, _ in rest],
                    redacted=[turn.redacted for turn, _ in rest],
                    user=target.details.user,
                )
                try:
                    last_seq = database.run(program).last_seq
                except ConversationChanged:
                    last_seq = database.run(transfer.states([key])).get(key, State()).last_seq
                    continue
                self.stored.turns += len(rest)
                self.stored.conversations += not counted
                counted = True
                break
            yield batch[-1][0].seq

    def _compare(self, target: _Target, batch: Batch, last_seq: int) -> Batch:
        """The part of the batch that is not stored. A redacted turn matches anything, and stays erased."""
        after = batch[0][0].seq - 1
        known = batch[: max(last_seq - after, 0)]
        if known and self._database:
            stored = self._database.run(transfer.stored_messages(target.key, after, after + len(known)))
            for number, (turn, _) in enumerate(known):
                if number >= len(stored) or stored[number] not in (None, turn.message):
                    raise _differs(target.conversation, turn)
        return batch[len(known) :]

    def _batches(self, conversation: Conversation) -> Iterator[Batch]:
        batch: Batch = []
        size = 0
        for turn in conversation.turns:
            try:
                if turn.key is not None:
                    check_id(turn.key, self._settings, "key")
                new = new_turn(turn.message, self._settings, pinned=turn.pinned, at=turn.created_at)
                if turn.metadata is not None:
                    label = f"the metadata of turn {turn.seq}"
                    new = new._replace(metadata=check_metadata(turn.metadata, self._settings, label))
                if turn.id is not None:
                    new = new._replace(id=turn.id)
            except InvalidMessage as error:
                raise _refused(conversation, turn.line, error) from None
            batch.append((turn, new))
            size += len(new.json) + len(new.metadata or "")
            if len(batch) == BATCH_TURNS or size > _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _targets(self, file: Spool) -> Iterator[_Target]:
        targets = map(self._target, file)
        while group := list(islice(targets, _LOOKUP)):
            states = self._database.run(transfer.states([t.key for t in group])) if self._database else {}
            yield from (target._replace(state=states.get(target.key, State())) for target in group)

    def _target(self, conversation: Conversation) -> _Target:
        tenant = self._tenant(conversation.tenant, conversation.source, conversation.line)
        try:
            key = tenant.key(check_id(conversation.id, self._settings))
            details = details_of(conversation, tenant, self._choices.user, self._settings)
            items = conversation.details.get("corrections")
            corrections = Corrections() if items is None else read_corrections(items, conversation.size)
        except InvalidMessage as error:
            raise _refused(conversation, conversation.line, error) from None
        return _Target(conversation, tenant, key, details, corrections)

    def _tenant(self, named: str | None, source: str, line: int) -> Tenant:
        """A file reaches into a tenant only if the operator says so."""
        chosen = self._choices.tenant
        if chosen is None:
            return DEFAULT if named is None else Tenant(named)
        if named not in (None, chosen.name):
            cause = f"this line belongs to the tenant {shown(named)}, not to {shown(chosen.name)}."
            raise broken(source, line, f"{cause} Pass --all-tenants to restore every line to its own tenant.")
        return chosen

    def _policies_of(self, tenant: Tenant) -> dict[str, Policy]:
        """Those that it will see once the file's are stored."""
        if tenant not in self._policies:
            seen, own = {"default": Policy()}, set[str]()
            if self._database:
                seen = self._database.run(policies.read_all(tenant))
                own = self._database.run(transfer.own_policies(tenant))
            shared = self.new_policies.get(DEFAULT, [])
            self._policies[tenant] = seen | {p.name: p for p in shared if p.name not in own}
        return self._policies[tenant]

    def _policy_of(self, target: _Target) -> Policy:
        conversation, known = target.conversation, self._policies_of(target.tenant)
        name = target.state.policy or self._choices.policy or conversation.policy or "default"
        if name not in known:
            cause = (
                f"there is no policy named {shown(name)}. Store it first, or choose another with --policy."
            )
            raise broken(conversation.source, conversation.line, cause)
        return known[name]

    def _check_policies(self, file: Spool) -> None:
        listed = [
            (self._tenant(named, file.source, line), line, definition | {"name": name})
            for (named, name), (line, definition) in file.policies.items()
        ]
        # The shared ones come first, since a tenant's are compared with them.
        for tenant, line, definition in sorted(listed, key=lambda each: not each[0].is_default):
            try:
                self._check_policy(tenant, definition)
            except InvalidPolicy as error:
                raise broken(file.source, line, error) from None
        if self._choices.tenant:
            known = self._policies_of(self._choices.tenant)
            if (name := self._choices.policy or "default") not in known:
                raise InvalidPolicy(f"there is no policy named {name!r}{suggest(name, known)}.")

    def _check_policy(self, tenant: Tenant, definition: dict[str, Any]) -> None:
        """A policy also governs conversations that are not in the file, so none is changed unasked."""
        known, choice = self._policies_of(tenant), self._choices.policies
        stored = known.get(definition["name"])
        if stored and choice == "keep":
            return
        policy = Policy.from_dict(definition)
        if policy == stored:
            return
        policy.check_registered()
        if not choice and (self._choices.user or (stored and not self._is_unused(tenant, stored))):
            state = "differs from the stored one" if stored else "is new, and a user's file adds none unasked"
            raise InvalidPolicy(
                f"the policy {policy.name!r} {state}. Pass --policies keep or --policies replace."
            )
        self.new_policies.setdefault(tenant, []).append(policy)
        known[policy.name] = policy

    def _is_unused(self, tenant: Tenant, stored: Policy) -> bool:
        """Whether an empty store or tenant has it only as the initial or the shared one."""
        if not self._database:
            return tenant != DEFAULT or stored == Policy()
        if tenant.is_default:
            return stored == Policy() and self._database.run(transfer.is_empty())
        is_own = stored.name in self._database.run(transfer.own_policies(tenant))
        return not is_own and self._database.run(transfer.is_empty(tenant))
