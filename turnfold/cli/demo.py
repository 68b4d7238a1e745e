import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import click
from rich.console import Console

from turnfold.cli import demo_report as report
from turnfold.cli.demo_play import Folds, play
from turnfold.cli.demo_sample import PLANTED, sample_messages
from turnfold.cli.embedded import describe_summarizer, embedded_worker, stopping_on_signals, uses_model
from turnfold.cli.import_ import read_options
from turnfold.cli.terminal import console, inert
from turnfold.client import Turnfold
from turnfold.errors import InvalidFile
from turnfold.messages.turn import Turn
from turnfold.migrations import migrate
from turnfold.settings import Settings, variable
from turnfold.stack import Postgres, Redis, scratch_folder
from turnfold.storage.database import Database
from turnfold.transfer.read import open_file
from turnfold.transfer.records import ReadOptions

CONVERSATION = "demo"
_CALL_SECONDS = 600  # a first try is often with a model on a laptop's CPU


@click.command("demo")
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--conversation", metavar="ID", help="Which of FILE's conversations. Default: the longest.")
@click.option(
    "--max-turns", type=click.IntRange(1), default=500, show_default=True, help="Play no more than this."
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=4,
    show_default=True,
    help="Spread the turns over this long.",
)
@read_options
def command(
    file: Path | None, conversation: str | None, max_turns: int, seconds: float, options: ReadOptions
) -> None:
    """Play a conversation through embedded Postgres, Redis and a worker, then stop them and keep nothing.

    FILE is your own conversation, in any format that `turnfold import` reads. With OPENAI_API_KEY or
    OPENAI_BASE_URL set, the turns are sent to that model.
    """
    if conversation is not None and file is None:
        raise click.UsageError("--conversation needs a FILE.")
    settings = Settings.load()
    if settings.call_seconds == Settings.call_seconds and variable("call_seconds") not in os.environ:
        settings = replace(settings, call_seconds=_CALL_SECONDS)
    out = console()
    if file:
        title, total, turns = _read(file, options, conversation, max_turns)
    else:
        turns = [Turn(seq, message) for seq, message in enumerate(sample_messages(), 1)]
        title, total, turns = "an invented conversation", len(turns), turns[:max_turns]
    planted = [] if file else [fact for fact in PLANTED if fact.seq <= len(turns)]

    out.print("Turnfold demo", style="bold")
    out.print(f"Summarizer: {inert(describe_summarizer(settings), lines=True)}.", style="dim")
    with stopping_on_signals(), _stack(settings, out) as (tf, folds):
        policy = tf.get_policy()
        share = f"{total:,}" if total == len(turns) else f"the first {len(turns):,} of {total:,}"
        report.heading(out, f"Playing {share} turns of {title}")
        out.print(
            f"A fold is due past {policy.threshold} turns or {policy.token_threshold:,} tokens, "
            f"and keeps the last {policy.keep} turns.\n",
            style="dim",
        )
        timings = play(tf, folds, turns, planted, seconds, out)
        context = tf.context(CONVERSATION)
        carried = folds.carried_facts()

    truncated = report.truncate(turns, context.tokens)
    report.contexts(out, context, truncated)
    if planted:
        report.planted_facts(out, planted, context, truncated)
    else:
        report.carried_facts(out, carried, context, truncated)
    if planted and uses_model(settings):
        report.answers(out, settings, planted, context, truncated)
    report.figures(out, turns, context, truncated, timings, folds.seen)
    out.print("\nThe servers have stopped, and nothing was kept. Next: turnfold dev", style="dim")


@contextmanager
def _stack(settings: Settings, out: Console) -> Iterator[tuple[Turnfold, Folds]]:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        # Created in a hurry, but run durably, so that the times measured include a real commit.
        Postgres(folder / "postgres", durable=False).initialize()
        postgres = stack.enter_context(Postgres(folder / "postgres"))
        redis = stack.enter_context(Redis(folder / "redis"))
        migrate(postgres.url)
        worker = embedded_worker(folder, postgres, redis, settings, "demo")
        stack.callback(worker.kill)
        worker.start()
        out.print("Started Postgres, Redis and a Celery worker on loopback.", style="dim")
        tf = stack.enter_context(Turnfold(postgres.url, redis.url))
        database = stack.enter_context(closing(Database(tf.settings)))
        yield tf, Folds(database, CONVERSATION, worker, out)


def _read(path: Path, options: ReadOptions, wanted: str | None, limit: int) -> tuple[str, int, list[Turn]]:
    """A title, the conversation's length, and its first `limit` turns."""
    best: tuple[str, int, list[Turn]] = ("", 0, [])
    with open_file(path, options) as conversations:
        for each in conversations:
            if wanted in (None, each.id):
                head = islice(each.turns, limit)
                turns = [Turn(n, t.message, t.created_at, pinned=t.pinned) for n, t in enumerate(head, 1)]
                total = len(turns) + sum(1 for _ in each.turns)
                if total > best[1]:
                    best = (f'"{inert(each.id)}" in {inert(path.name)}', total, turns)
    if not best[1]:
        which = "conversation" if wanted is None else f"conversation {wanted!r}; leave out --conversation"
        raise InvalidFile(f"{path} holds no {which}.")
    return best
