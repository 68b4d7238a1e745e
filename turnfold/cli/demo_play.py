"""Plays a conversation as a chat service would, and prints the folds as they land."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psycopg
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from turnfold.cli.demo_sample import Planted
from turnfold.cli.terminal import inert
from turnfold.client import Turnfold
from turnfold.errors import TurnfoldError
from turnfold.messages.text import plain_text
from turnfold.messages.turn import Turn
from turnfold.stack import StackError, Worker

_GIVE_UP_AFTER = 4  # failed attempts in a row
_FOLDS = """
SELECT number, first_seq, last_seq, tokens, step, calls, prompt_tokens, completion_tokens, seconds
FROM turnfold.summaries WHERE conversation_id = %s AND number > %s ORDER BY number
"""
_STATE = """
SELECT c.due_at IS NOT NULL, c.failed_at, coalesce(c.error, p.error),
    c.parked OR 'setup' IN (c.error_kind, p.error_kind) OR p.paused_until > now()
FROM turnfold.conversations c, turnfold.pool p WHERE c.id = %s
"""
_FACTS = """
SELECT s.facts FROM turnfold.conversations c
JOIN turnfold.summaries s ON s.conversation_id = c.id AND s.number = c.summary WHERE c.id = %s
"""


class Fold(NamedTuple):
    number: int
    first_seq: int
    last_seq: int
    tokens: int
    step: str
    calls: int
    prompt_tokens: int
    completion_tokens: int
    seconds: float


@dataclass
class Timings:
    append: list[float] = field(default_factory=list)
    context: list[float] = field(default_factory=list)


class Folds:
    """Watches one conversation in Postgres."""

    def __init__(self, connection: psycopg.Connection[Any], id: str, worker: Worker, out: Console) -> None:
        self.id = id
        self.seen: list[Fold] = []
        self._connection = connection
        self._worker = worker
        self._out = out
        self._failures: set[object] = set()

    def show_news(self, at_turn: int) -> bool:
        """Prints new folds and failures, and gives whether a fold is still due."""
        # The state first: once it says that nothing is due, the last fold is sure to be read below.
        due, failed_at, error, hopeless = self._rows(_STATE)[0]
        for fold in map(Fold._make, self._rows(_FOLDS, self.seen[-1].number if self.seen else 0)):
            self.seen.append(fold)
            self._failures.clear()
            self._line(
                at_turn,
                (f"fold {len(self.seen)}", "bold green"),
                f"turns {fold.first_seq}-{fold.last_seq} by {inert(fold.step)} "
                f"in {fold.seconds * 1000:,.0f} ms; summary + facts = {fold.tokens} tokens",
            )
        if due and error and failed_at not in self._failures:
            self._failures.add(failed_at)
            self._line(at_turn, ("not stored", "bold yellow"), inert(error))
        if due and error and (hopeless or len(self._failures) >= _GIVE_UP_AFTER):
            raise TurnfoldError(
                f"The demo gave up on the model: {error} To run without one, set TURNFOLD_MODEL=local."
            )
        if not self._worker.running:
            raise StackError(f"The worker exited. Its log ends:\n{self._worker.log[-1500:]}")
        return bool(due)

    def show_planted(self, fact: Planted, turn: Turn) -> None:
        self._line(turn.seq, (fact.label.lower(), "bold cyan"), plain_text(turn.message))

    def carried_facts(self) -> list[dict[str, Any]]:
        return [fact for (facts,) in self._rows(_FACTS) for fact in facts]

    def _rows(self, query: str, *more: object) -> list[Any]:
        return self._connection.execute(query, (self.id, *more)).fetchall()

    def _line(self, at_turn: int, label: tuple[str, str], text: str) -> None:
        row = Table.grid(Column(width=10), Column(width=12), Column(overflow="fold"))
        row.add_row(Text(f"turn {at_turn}", "dim"), Text(label[0], label[1]), Text(text))
        self._out.print(row)


def play(
    tf: Turnfold,
    folds: Folds,
    turns: Sequence[Turn],
    planted: Sequence[Planted],
    seconds: float,
    out: Console,
) -> Timings:
    """The conversation never waits for a fold. Only when it is over does the demo wait for the last one."""
    timings = Timings()
    facts = {fact.seq: fact for fact in planted}
    with out.status("") as status:
        for turn in turns:
            started = time.perf_counter()
            tf.append(folds.id, turn.message, at=turn.created_at, pinned=turn.pinned)
            appended = time.perf_counter()
            context = tf.context(folds.id)
            timings.context.append(time.perf_counter() - appended)
            timings.append.append(appended - started)
            status.update(f"turn {turn.seq} of {len(turns)}; the context is {context.tokens:,} tokens")
            if turn.seq in facts:
                folds.show_planted(facts[turn.seq], turn)
            time.sleep(seconds / len(turns))
            folds.show_news(turn.seq)
        status.update("All turns are stored. Waiting for the worker to catch up.")
        while folds.show_news(len(turns)):
            time.sleep(0.05)
    if not folds.seen:
        out.print("No fold was due: this conversation is short enough to send whole.")
    return timings
