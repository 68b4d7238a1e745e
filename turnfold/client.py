"""The sync client."""

import time
from collections.abc import Sequence
from datetime import date, datetime
from os import PathLike
from typing import Any, Literal, Self

from turnfold import tracing
from turnfold.context import Context
from turnfold.encoders.registry import Encoder
from turnfold.messages.turn import Metadata, Turn
from turnfold.operations import (
    Operations,
    accounts,
    branches,
    corrections,
    deadline_after,
    erasure,
    listing,
    pauses,
)
from turnfold.operations.accounts import Limits, Usage
from turnfold.operations.core import copy_with
from turnfold.operations.corrections import KnownFact
from turnfold.operations.listing import Conversation
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.storage import policies
from turnfold.storage.database import Database
from turnfold.storage.statement import Program, T
from turnfold.storage.transaction import run_in
from turnfold.text.tokens import Counter


class Turnfold:
    """Make one for the process and share it: it is safe across threads and `fork`, and connects on first use.

    `count_tokens` replaces the o200k counter in budgets. `encoder` is the setting, or an encoder of your own.
    Other keywords are settings, such as `pool_size`.
    """

    def __init__(
        self,
        database_url: str | None = None,
        redis_url: str | None = None,
        *,
        count_tokens: Counter | None = None,
        encoder: Encoder | str | PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        named, own = (encoder, None) if isinstance(encoder, str | PathLike) else (None, encoder)
        self.settings = Settings.load(
            database_url=database_url, redis_url=redis_url, encoder=named, **settings
        )
        self._database = Database(self.settings)
        self.operations = Operations(self.settings, count_tokens, own)

    def tenant(self, name: str) -> Self:
        """A client that is confined to one tenant. It shares this one's connections, and needs no `close`."""
        return copy_with(self, operations=self.operations.confined_to(name))

    def append(
        self,
        id: str,
        message_or_list: object,
        *,
        key: str | None = None,
        at: datetime | None = None,
        pinned: bool = False,
        policy: str | Policy | None = None,
        user: str | None = None,
        metadata: Metadata | Sequence[Metadata | None] | None = None,
        connection: Any = None,
    ) -> int:
        """Stores one message or a list of them, all or none, and returns the last turn's number.

        `key` makes a retry harmless. `pinned` turns stay in the context word for word. `policy` sets the
        conversation's policy from now on, and `user` its user for good. No model sees `metadata`.
        `connection` joins your Django, SQLAlchemy or psycopg transaction.
        """
        program = self.operations.append(
            id, message_or_list, key, at, pinned, policy, connection is not None, user, metadata
        )
        return self.run(program, connection=connection)

    def context(
        self,
        id: str,
        *,
        max_tokens: int | None = None,
        query: str | None = None,
        recall_tokens: int | None = None,
        scope: Literal["conversation", "user"] = "conversation",
        connection: Any = None,
    ) -> Context:
        """The messages for your next model call.

        `query` also recalls the earlier turns that bear on it, in `recall_tokens` at most. With
        `scope="user"`, it draws on the user's other conversations too.
        """
        return self.run(
            self.operations.context(id, max_tokens, query, recall_tokens, scope), connection=connection
        )

    def history(
        self,
        id: str,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int | None = None,
        connection: Any = None,
    ) -> list[Turn]:
        """The original turns, oldest first. With `before`, `limit` keeps those nearest to that turn."""
        return self.run(self.operations.history(id, after, limit, before), connection=connection)

    def search(
        self,
        id: str,
        query: str,
        *,
        limit: int = 10,
        scope: Literal["conversation", "user"] = "conversation",
        connection: Any = None,
    ) -> list[Turn]:
        """The original turns that match, best first."""
        return self.run(self.operations.search(id, query, limit, scope), connection=connection)

    def compact(self, id: str, *, connection: Any = None) -> None:
        """Asks for a fold now, whatever the thresholds, and returns at once. Also retries a parked one."""
        self.run(self.operations.compact(id), connection=connection)

    def wait(self, id: str, timeout: float | None = 60) -> None:
        """Waits until no fold is due, or raises WaitTimeout. For scripts and tests."""
        deadline = deadline_after(timeout)
        for pause in pauses():
            if self.run(self.operations.is_caught_up(id, deadline)):
                return
            time.sleep(pause)

    def rewind(self, id: str, to_seq: int, *, connection: Any = None) -> int:
        """Drops the turns after `to_seq`, and returns the last turn's number."""
        return self.run(self.operations.rewind(id, to_seq), connection=connection)

    def redact(self, id: str, seq: int, *, copies: bool = False, connection: Any = None) -> None:
        """Erases one turn's content, and all that was derived from it. With `copies`, in every fork too."""
        program = (
            branches.redact_everywhere(self.operations, id, seq)
            if copies
            else self.operations.redact(id, seq)
        )
        self.run(program, connection=connection)

    def delete(self, id: str, *, connection: Any = None) -> bool:
        """Erases the conversation, and returns whether there was one."""
        return self.run(self.operations.delete(id), connection=connection)

    def conversation(self, id: str, *, connection: Any = None) -> Conversation | None:
        """Its user, title, metadata and times, if there is one."""
        return self.run(listing.conversation(self.operations, id), connection=connection)

    def conversations(
        self, *, user: str | None = None, limit: int = 50, before: str | None = None, connection: Any = None
    ) -> list[Conversation]:
        """Last written first. For the next page, pass the last one's `cursor` as `before`."""
        return self.run(listing.conversations(self.operations, user, limit, before), connection=connection)

    def update(
        self,
        id: str,
        *,
        title: str | None = None,
        metadata: Metadata | None = None,
        merge: bool = False,
        connection: Any = None,
    ) -> None:
        """Sets what is given. `merge` keeps the metadata's other keys."""
        self.run(listing.update(self.operations, id, title, metadata, merge), connection=connection)

    def update_turn(
        self, id: str, seq: int, *, metadata: Metadata, merge: bool = False, connection: Any = None
    ) -> None:
        """Replaces a turn's metadata. `merge` keeps its other keys."""
        self.run(listing.update_turn(self.operations, id, seq, metadata, merge), connection=connection)

    def fork(self, id: str, new_id: str, at_seq: int | None = None, *, connection: Any = None) -> int:
        """Copies the turns up to `at_seq`, with their summary, and returns the copy's last turn number."""
        return self.run(branches.fork(self.operations, id, new_id, at_seq), connection=connection)

    def copies(self, id: str, seq: int, *, connection: Any = None) -> list[str]:
        """The other conversations that hold this turn, through forks."""
        return self.run(branches.copies(self.operations, id, seq), connection=connection)

    def sync(
        self,
        id: str,
        messages: Sequence[object],
        *,
        user: str | None = None,
        policy: str | Policy | None = None,
        keep_replaced_as: str | None = None,
        connection: Any = None,
    ) -> int:
        """Stores what is new in a whole history, and returns the last turn's number."""
        program = branches.sync(self.operations, id, messages, user, policy, keep_replaced_as)
        return self.run(program, connection=connection)

    def facts(
        self, id: str | None = None, *, user: str | None = None, connection: Any = None
    ) -> list[KnownFact]:
        """What is remembered of one conversation, or of all of a user's."""
        return self.run(corrections.facts(self.operations, id, user), connection=connection)

    def remember(self, id: str, text: str, *, connection: Any = None) -> KnownFact:
        """Adds a fact."""
        return self.run(corrections.remember(self.operations, id, text), connection=connection)

    def forget(self, fact_id: str, *, connection: Any = None) -> None:
        """Withdraws a fact for good. Its turn stays in the history."""
        self.run(corrections.forget(self.operations, fact_id), connection=connection)

    def export_user(self, user: str, *, connection: Any = None) -> dict[str, Any]:
        """All that is held about a user. Saved as JSON, `turnfold import` reads it."""
        return self.run(erasure.export_user(self.operations, user), connection=connection)

    def delete_user(self, user: str, *, connection: Any = None) -> int:
        """Erases the user's conversations, and returns how many. If it is cut short, call it again."""
        return self.run(erasure.delete_user(self.operations, user), connection=connection)

    def delete_tenant(self, *, connection: Any = None) -> int:
        """The same for all of this tenant's conversations, policies, limits and API keys. Its usage stays."""
        return self.run(erasure.delete_tenant(self.operations), connection=connection)

    def usage(self, since: date | None = None, *, connection: Any = None) -> list[Usage]:
        """This tenant's model calls and tokens, by day and model."""
        return self.run(accounts.usage(self.operations, since), connection=connection)

    def limits(self, *, connection: Any = None) -> Limits:
        """This tenant's limits and endpoint."""
        return self.run(accounts.limits(self.operations), connection=connection)

    def set_limits(self, tenant: str, limits: Limits, *, connection: Any = None) -> None:
        """Replaces a tenant's limits and endpoint. A client that is confined to a tenant may not."""
        self.run(accounts.set_limits(self.operations, tenant, limits), connection=connection)

    def set_policy(self, policy: Policy, *, connection: Any = None) -> None:
        """Stores a policy under its name. Each conversation follows it from its next append or read."""
        self.run(policies.store(policy, tenant=self.operations.tenant), connection=connection)

    def get_policy(self, name: str = "default", *, connection: Any = None) -> Policy:
        return self.run(policies.read(name, self.operations.tenant), connection=connection)

    def run(self, program: Program[T], *, connection: Any = None) -> T:
        """Runs one of `operations`, or a generator that combines several. Integrations are built on this."""
        try:
            return self._database.run(program) if connection is None else run_in(connection, program)
        except BaseException as error:
            tracing.abandon(program, error)
            raise

    def close(self) -> None:
        if not self.operations.is_confined:
            self.operations.publisher.close()
            self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
