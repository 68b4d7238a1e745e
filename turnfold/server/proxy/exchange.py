"""One request and its reply: finds their conversation, and stores what is new. It only ever adds turns."""

import contextlib
import secrets
import uuid
from collections.abc import Container, Sequence

from turnfold.async_client import AsyncTurnfold
from turnfold.errors import (
    BudgetExceeded,
    ConversationChanged,
    StorageUnavailable,
    UnknownConversation,
    UnknownTurn,
    UserConflict,
)
from turnfold.formats import Message, format_of
from turnfold.messages.checks import new_turns
from turnfold.policy.definition import Policy
from turnfold.policy.fields import check_name
from turnfold.server.proxy import outgoing
from turnfold.server.proxy.history import History
from turnfold.server.proxy.matching import matches_in
from turnfold.server.proxy.options import Options
from turnfold.server.proxy.outgoing import Outgoing
from turnfold.storage import digests, policies
from turnfold.storage.digests import Batch, Match, Position, Stored
from turnfold.storage.statement import Program
from turnfold.tenants import name_in

_ATTEMPTS = 5
_CANDIDATES = 8
_SLACK = 64  # turns that a named conversation is read beyond the history's length
_LEAST_WINDOW = 4  # turns in common, before a window with no name is taken for a known conversation
_BRANCH_MARK = "~"


class Exchange:
    """`busy` names the conversations in which this process awaits a reply. No other request writes to one.

    Between processes, each write holds only if the conversation still ends where it was seen to.
    """

    def __init__(
        self, client: AsyncTurnfold, options: Options, messages: object, busy: "dict[str, Exchange]"
    ) -> None:
        self._client, self._operations, self._options, self._busy = client, client.operations, options, busy
        self._named = None if options.conversation is None else self._operations.key(options.conversation)
        self._user = None if options.user is None else self._operations.key(options.user, "user")
        if options.policy is not None:
            check_name("policy", options.policy)
        self.history = History(messages, (self._operations.tenant.name, options.user, options.conversation))
        self._claimed: str | None = None
        self._end: Position | None = None

    @property
    def conversation(self) -> str | None:
        return self._end and name_in(self._end.conversation)

    async def begin(self) -> Outgoing:
        """Stores the request's new turns, and returns the messages to send upstream."""
        for attempt in range(_ATTEMPTS):
            # Another writer came first, or the turns were deleted meanwhile.
            with contextlib.suppress(ConversationChanged, UnknownConversation, UnknownTurn):
                policy = await self._continue() if attempt == 0 else await self._place(may_share=attempt < 3)
                if policy:
                    return await self._outgoing(policy)
            self.release()
        self._end = None
        raise StorageUnavailable("the conversation kept changing while its turns were being stored.")

    async def finish(self, reply: Message) -> None:
        """Stores the reply, unless the turn that it answers has been removed."""
        if (end := self._end) is None:
            return
        asked = len(self.history)
        self.history.add_reply(reply)
        try:
            await self._write(end, asked)
        except ConversationChanged:
            with contextlib.suppress(UnknownConversation, UnknownTurn):
                await self._write(await self._branch(end), asked)

    def release(self) -> None:
        if self._claimed is not None:
            del self._busy[self._claimed]
            self._claimed = None

    def _claim(self, conversation: str) -> bool:
        self.release()
        if self._busy.setdefault(conversation, self) is self:
            self._claimed = conversation
        return self._claimed is not None

    async def _continue(self) -> Policy | None:
        """The usual request, in one statement: a conversation ends with the history's last reply."""
        known = self.history.answered
        if not 0 < known < len(self.history):
            return None

        def store() -> Program[tuple[Stored | None, Batch]]:
            batch = self._batch(known)
            first, last = batch.digests[0], batch.digests[-1]
            assert first and last
            return (yield from digests.store_after_history(first.history, last.history, batch)), batch

        stored, batch = await self._client.run(store(), self.history.turns[known:])
        if stored is None:
            return None
        self._note(stored, batch, None)
        return stored.policy if self._claim(stored.conversation) else None

    async def _place(self, *, may_share: bool) -> Policy | None:
        matches = await self._client.run(self._matches(), self.history.digests)
        match = max(matches, key=self._preference, default=None)
        if match and self._is_open(match) and may_share:
            self._claim(match.position.conversation)
            return await self._write(match.position, match.length)
        if match and (self._named or self._has_reply(match)):
            source = match.position
            redacted: Container[bytes] = ()
            if match.redactions:
                redacted = await self._client.run(digests.of_redacted(source.conversation, source.seq))
            await self._client.run(self._check_new_turns(match.length), self.history.turns[match.length :])
            # Forks share their turns' ids, so another id is another chat that said the same.
            ids = {each.position.turn_id for each in matches if each.length == match.length}
            branch = await self._branch(source, has_twin=len(ids) > 1)
            return await self._write(branch, match.length, redacted)
        # Many chats open alike, and a fork would hand one the other's title, metadata and added facts.
        key = self._named or self._operations.key(secrets.token_hex(min(16, self._longest_id // 2)))
        if not self._claim(key):
            self._claim(key := self._branch_key(key))
        return await self._write(Position(key), 0)

    def _matches(self) -> Program[list[Match]]:
        history = self.history
        most = _CANDIDATES + len(self._busy)
        matches = yield from digests.longest_matches(history.beginnings(), most)
        if any(self._is_open(match) and match.length >= history.answered for match in matches):
            return matches
        runs = []
        if self._named:
            runs = yield from digests.runs_at_ends(self._named, len(history) + _SLACK)
            if self._user and any(run.user not in (None, self._user) for run in runs):
                raise UserConflict(
                    "the conversation belongs to another user; name one of this user's. Nothing was stored."
                )
        least = 0 if self._named else _LEAST_WINDOW
        is_known = bool(matches) and matches[0].length >= history.answered
        if not is_known and len(history) >= least and (pair := history.pair(2)):
            runs += yield from digests.runs_from_pair(pair, len(history), _CANDIDATES)
        return matches + [
            match for run in runs for match in matches_in(run, history) if match.length >= least
        ]

    def _preference(self, match: Match) -> tuple[int, ...]:
        """Among equals, the first wins, which is the newest."""
        is_whole = match.position.seq == match.length
        return match.length, is_whole or bool(self._named), self._is_open(match), is_whole, match.redactions

    def _is_open(self, match: Match) -> bool:
        """A chat that only opens like a stored one may not take it over."""
        is_own = bool(self._named) or match.length == len(self.history) or self._has_reply(match)
        return (
            is_own and match.position.seq == match.last_seq and match.position.conversation not in self._busy
        )

    def _has_reply(self, match: Match) -> bool:
        """A greeting that every chat begins with is no reply."""
        roles = [turn["role"] for turn in self.history.turns[: match.length]]
        return "user" in roles and "assistant" in roles[roles.index("user") :]

    def _check_new_turns(self, known: int) -> Program[None]:
        """Before a fork, so that a refused request leaves no branch behind."""
        self._batch(known)
        if self._options.policy is not None:
            yield from policies.read(self._options.policy, self._operations.tenant)

    async def _branch(self, source: Position, *, has_twin: bool = False) -> Position:
        self._claim(key := self._branch_key(source.conversation))
        await self._client.fork(name_in(source.conversation), name_in(key), source.seq)
        if not self._named:
            # The source may be another chat: one with the same examples, or a twin up to here.
            await self._client.run(digests.detach(key, keeps_facts=not has_twin))
        await self._client.run(digests.copy(source.conversation, key))
        return source._replace(conversation=key)

    def _branch_key(self, source: str) -> str:
        suffix = f"{_BRANCH_MARK}{secrets.token_hex(6)}"
        stem = self._options.conversation or name_in(source).partition(_BRANCH_MARK)[0]
        return self._operations.key(stem[: max(0, self._longest_id - len(suffix))] + suffix)

    @property
    def _longest_id(self) -> int:
        return self._client.settings.max_id_length

    async def _write(self, after: Position, known: int, redacted: Container[bytes] = ()) -> Policy | None:
        def store() -> Program[tuple[Stored | None, Batch]]:
            batch = self._batch(known, redacted)
            batch = batch._replace(request=self._operations.reads.behind(after.conversation, batch.turns))
            return (yield from digests.store_after(after, batch)), batch

        stored, batch = await self._client.run(store(), self.history.turns[known:])
        if stored is None:
            return None
        self._note(stored, batch, after.turn_id)
        return stored.policy

    def _batch(self, known: int, redacted: Container[bytes] = ()) -> Batch:
        blanks = [digest in redacted for digest in self.history.digests[known:]]
        messages = _blanked(self.history.turns[known:], blanks)
        turns = new_turns(messages, self._client.settings, pinned=False, at=None)
        turns = [turn._replace(id=uuid.uuid4().hex) for turn in turns]
        return Batch(turns, self.history.digests_from(known), blanks, self._options.policy, self._user)

    def _note(self, stored: Stored, batch: Batch, turn_before: str | None) -> None:
        turn_id = batch.turns[-1].id if batch.turns else turn_before
        self._end = Position(stored.conversation, stored.last_seq, turn_id)
        self._operations.reads.note_append(stored.conversation, batch.turns)
        if stored.became_due:
            self._operations.publisher.wake(stored.conversation)

    async def _outgoing(self, policy: Policy) -> Outgoing:
        try:
            return await self._fitted(policy)
        except BudgetExceeded as error:
            count = self._operations.count
            raise outgoing.with_prompt_counted(error, self.history, policy, self._options, count) from None

    async def _fitted(self, policy: Policy) -> Outgoing:
        assert self._end
        end, history = self._end, self.history
        if self._named or end.seq == len(history):
            program = outgoing.compacted(self._operations, end, history, policy, self._options)
            return await self._client.run(program, [*history.prompt, history.turns[-1]])
        # Nothing but a likeness ties this window to the turns before it, so it gets nothing of theirs.
        redacted = await self._client.run(digests.of_redacted(end.conversation, end.seq - len(history)))
        turns = _blanked(history.turns, [digest in redacted for digest in history.digests])
        return await self._client.run(
            outgoing.window(self._operations, turns, history, policy, self._options)
        )


def _blanked(messages: Sequence[Message], blanks: Sequence[bool]) -> list[Message]:
    return [
        format_of(message).redacted(message) if is_blank else message
        for message, is_blank in zip(messages, blanks, strict=True)
    ]
