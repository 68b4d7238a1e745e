"""Plays a conversation as a chat service would, and prints the folds as they land."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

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
from turnfold.storage import playback
from turnfold.storage.database import Database

_GIVE_UP_AFTER = 4  # failed attempts in a row


@dataclass
class Timings:
    append: list[float] = field(default_factory=list)
    context: list[float] = field(default_factory=list)


class Folds:
    """Watches one conversation in Postgres."""

    def __init__(self, database: Database, id: str, worker: Worker, out: Console) -> None:
        self.id = id
        self.seen: list[Any] = []
        self._database = database
        self._worker = worker
        self._out = out
        self._failures: set[object] = set()

    def show_news(self, at_turn: int) -> bool:
        """Prints new folds and failures, and gives whether a fold is still due."""
        # The state first: once it says that nothing is due, the last fold is sure to be read below.
        state = self._database.run(playback.progress(self.id))
        for fold in self._database.run(
            playback.folds_after(self.id, self.seen[-1].number if self.seen else 0)
        ):
            self.seen.append(fold)
            self._failures.clear()
            self._line(
                at_turn,
                (f"fold {len(self.seen)}", "bold green"),
                f"turns {fold.first_seq}-{fold.last_seq} by {inert(fold.step)} "
                f"in {fold.seconds * 1000:,.0f} ms; summary + facts = {fold.tokens} tokens",
            )
        error = state.error if state.due else None
        if error and state.failed_at not in self._failures:
            self._failures.add(state.failed_at)
            self._line(at_turn, ("not stored", "bold yellow"), inert(error))
        if error and (state.parked or state.model_unusable or len(self._failures) >= _GIVE_UP_AFTER):
            raise TurnfoldError(
                f"The demo gave up on the model: {error} To run without one, set TURNFOLD_MODEL=local."
            )
        if not self._worker.running:
            raise StackError(f"The worker exited. Its log ends:\n{self._worker.log[-1500:]}")
        return bool(state.due)

    def show_planted(self, fact: Planted, turn: Turn) -> None:
        self._line(turn.seq, (fact.label.lower(), "bold cyan"), plain_text(turn.message))

    def carried_facts(self) -> list[dict[str, Any]]:
        return self._database.run(playback.carried_facts(self.id))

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
