"""The sync client."""

import time
from datetime import datetime
from functools import partial
from os import PathLike
from typing import Any, Self

from turnfold.context import Context
from turnfold.encoders.registry import Encoder
from turnfold.messages.turn import Turn
from turnfold.operations import Operations, deadline_after, pauses
from turnfold.policy.definition import Policy
from turnfold.settings import Settings
from turnfold.storage import policies
from turnfold.storage.database import Database, drive
from turnfold.storage.statement import Program, T
from turnfold.storage.transaction import execute_in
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

    def append(
        self,
        id: str,
        message_or_list: object,
        *,
        key: str | None = None,
        at: datetime | None = None,
        pinned: bool = False,
        policy: str | Policy | None = None,
        connection: Any = None,
    ) -> int:
        """Stores one message or a list of them, all or none, and returns the last turn's number.

        `key` makes a retry harmless. `pinned` turns stay in the context word for word. `policy` sets the
        conversation's policy from now on. `connection` joins your SQLAlchemy or psycopg transaction.
        """
        program = self.operations.append(id, message_or_list, key, at, pinned, policy, connection is not None)
        if connection is None:
            return self.run(program)
        return drive(program, partial(execute_in, connection))

    def context(
        self,
        id: str,
        *,
        max_tokens: int | None = None,
        query: str | None = None,
        recall_tokens: int | None = None,
    ) -> Context:
        """The messages for your next model call.

        `query` also recalls the earlier turns that bear on it, in `recall_tokens` at most.
        """
        return self.run(self.operations.context(id, max_tokens, query, recall_tokens))

    def history(self, id: str, *, after: int = 0, limit: int | None = None) -> list[Turn]:
        """The original turns, oldest first."""
        return self.run(self.operations.history(id, after, limit))

    def search(self, id: str, query: str, *, limit: int = 10) -> list[Turn]:
        """The original turns that match, best first."""
        return self.run(self.operations.search(id, query, limit))

    def compact(self, id: str) -> None:
        """Asks for a fold now, whatever the thresholds, and returns at once. Also retries a parked one."""
        self.run(self.operations.compact(id))

    def wait(self, id: str, timeout: float | None = 60) -> None:
        """Waits until no fold is due, or raises WaitTimeout. For scripts and tests."""
        deadline = deadline_after(timeout)
        for pause in pauses():
            if self.run(self.operations.is_caught_up(id, deadline)):
                return
            time.sleep(pause)

    def rewind(self, id: str, to_seq: int) -> int:
        """Drops the turns after `to_seq`, and returns the last turn's number."""
        return self.run(self.operations.rewind(id, to_seq))

    def redact(self, id: str, seq: int) -> None:
        """Erases one turn's content, and all that was derived from it."""
        self.run(self.operations.redact(id, seq))

    def delete(self, id: str) -> bool:
        """Erases the conversation, and returns whether there was one."""
        return self.run(self.operations.delete(id))

    def set_policy(self, policy: Policy) -> None:
        """Stores a policy under its name. Each conversation follows it from its next append or read."""
        self.run(policies.store(policy))

    def get_policy(self, name: str = "default") -> Policy:
        return self.run(policies.read(name))

    def run(self, program: Program[T]) -> T:
        """Runs one of `operations`, or a generator that combines several. Integrations are built on this."""
        return self._database.run(program)

    def close(self) -> None:
        self.operations.publisher.close()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
