"""Imports a file in two passes: the first checks everything, and only the second writes.

A conversation's stored turns are its record of progress. They must be the file's first turns, or
begin with all of the file's, so a second run or a second process stores nothing twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from turnfold.errors import ConversationChanged, InvalidFile, InvalidMessage, InvalidPolicy
from turnfold.messages.checks import NewTurn, check_id, new_turn
from turnfold.messages.turn import Turn
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.storage import policies, transfer, turns
from turnfold.storage.database import Database
from turnfold.storage.transfer import State
from turnfold.text.spelling import suggest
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
    def __init__(self, conversation: Conversation, turn: SourceTurn) -> None:
        super().__init__(
            f"{conversation.source}, line {turn.line}: turn {turn.seq} of conversation "
            f"{shown(conversation.id)} differs from the turn that is stored."
        )


def _unsettled(batch: Batch, state: State) -> Iterator[Turn]:
    for turn, new in batch:
        if turn.seq > state.settled_seq:
            pinned = turn.pinned or (turn.seq == 1 and new.role == "system")
            yield Turn(turn.seq, turn.message, turn.created_at, new.tokens, pinned)


class Import:
    """Without a database, `check` sees an empty store."""

    def __init__(self, settings: Settings, database: Database | None, choices: Choices) -> None:
        self.stored = Tally()
        self.new_policies: list[Policy] = []
        self._settings = settings
        self._database = database
        self._choices = choices
        self._policies = database.run(policies.read_all()) if database else {"default": Policy()}

    def check(self, file: Spool, progress: Progress, estimate: Estimate | None = None) -> Tally:
        """Counts what `store` would write. Raises for all that would stop it halfway."""
        self._check_policies(file)
        tally, seen = Tally(), 0
        for conversation, state in self._with_states(file):
            policy = self._policy_of(conversation, state)
            backlog = Backlog(policy, self._settings) if estimate else None
            try:
                for batch in self._batches(conversation):
                    self._compare(conversation, batch, state.last_seq)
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
        self._database.run(policies.store(*self.new_policies))
        seen = 0
        for conversation, state in self._with_states(file):
            if conversation.size > state.last_seq or state.policy is None:
                try:
                    for seq in self._store(self._database, conversation, state):
                        progress(seen + seq, file.turns)
                except Conflict as conflict:
                    if not self._choices.skip_conflicts:
                        raise InvalidFile(f"{conflict} It was written to during the import.") from None
                    self.stored.add_conflict(conflict)
            seen += conversation.size
            progress(seen, file.turns)

    def _store(self, database: Database, conversation: Conversation, state: State) -> Iterator[int]:
        id, last_seq, counted = conversation.id, state.last_seq, False
        policy = None if state.policy else self._choices.policy or conversation.policy
        if not conversation.size:
            database.run(turns.append(id, [], policy=policy))
        for batch in self._batches(conversation):
            while rest := self._compare(conversation, batch, last_seq):
                if last_seq + 1 != rest[0][0].seq:  # rewound or deleted meanwhile
                    raise Conflict(conversation, rest[0][0])
                program = turns.append_after(
                    id,
                    [new for _, new in rest],
                    last_seq,
                    policy=None if counted else policy,
                    keys=[turn.key for turn, _ in rest],
                    redacted=[turn.redacted for turn, _ in rest],
                )
                try:
                    last_seq = database.run(program).last_seq
                except ConversationChanged:
                    last_seq = database.run(transfer.states([id])).get(id, State()).last_seq
                    continue
                self.stored.turns += len(rest)
                self.stored.conversations += not counted
                counted = True
                break
            yield batch[-1][0].seq

    def _compare(self, conversation: Conversation, batch: Batch, last_seq: int) -> Batch:
        """The part of the batch that is not stored. A redacted turn matches anything, and stays erased."""
        after = batch[0][0].seq - 1
        known = batch[: max(last_seq - after, 0)]
        if known and self._database:
            stored = self._database.run(transfer.stored_messages(conversation.id, after, after + len(known)))
            for number, (turn, _) in enumerate(known):
                if number >= len(stored) or stored[number] not in (None, turn.message):
                    raise Conflict(conversation, turn)
        return batch[len(known) :]

    def _batches(self, conversation: Conversation) -> Iterator[Batch]:
        batch: Batch = []
        size = 0
        for turn in conversation.turns:
            try:
                if turn.key is not None:
                    check_id(turn.key, self._settings, "key")
                new = new_turn(turn.message, self._settings, pinned=turn.pinned, at=turn.created_at)
            except InvalidMessage as error:
                cause = str(error).removesuffix(" Nothing was stored.")
                raise broken(conversation.source, turn.line, cause) from None
            batch.append((turn, new))
            size += len(new.json)
            if len(batch) == BATCH_TURNS or size > _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _with_states(self, file: Spool) -> Iterator[tuple[Conversation, State]]:
        conversations = iter(file)
        while group := list(islice(conversations, _LOOKUP)):
            for conversation in group:
                try:
                    check_id(conversation.id, self._settings)
                except InvalidMessage as error:
                    raise broken(conversation.source, conversation.line, error) from None
            states = self._database.run(transfer.states([c.id for c in group])) if self._database else {}
            yield from ((conversation, states.get(conversation.id, State())) for conversation in group)

    def _policy_of(self, conversation: Conversation, state: State) -> Policy:
        name = state.policy or self._choices.policy or conversation.policy or "default"
        if name not in self._policies:
            cause = (
                f"there is no policy named {shown(name)}. Store it first, or choose another with --policy."
            )
            raise broken(conversation.source, conversation.line, cause)
        return self._policies[name]

    def _check_policies(self, file: Spool) -> None:
        """A policy also governs conversations that are not in the file, so none is changed unasked."""
        is_new_store = not self._database or self._database.run(transfer.is_empty())
        for name, (line, definition) in file.policies.items():
            stored = self._policies.get(name)
            if stored and self._choices.policies == "keep":
                continue
            try:
                policy = Policy.from_dict(definition | {"name": name})
                if policy == stored:
                    continue
                policy.check_registered()
            except InvalidPolicy as error:
                raise broken(file.source, line, error) from None
            if stored and not self._choices.policies and not (is_new_store and stored == Policy()):
                raise broken(
                    file.source,
                    line,
                    f"the policy {name!r} differs from the stored one. "
                    "Pass --policies keep or --policies replace.",
                )
            self.new_policies.append(policy)
            self._policies[name] = policy
        if (name := self._choices.policy or "default") not in self._policies:
            raise InvalidPolicy(f"there is no policy named {name!r}{suggest(name, self._policies)}.")
