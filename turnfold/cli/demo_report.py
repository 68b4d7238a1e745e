"""What the demo prints at the end: Turnfold's context beside plain truncation, and what was measured."""

import statistics
from collections.abc import Sequence
from contextlib import closing
from itertools import takewhile
from typing import Any

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from turnfold.cli.demo_play import Timings
from turnfold.cli.demo_sample import Planted
from turnfold.cli.terminal import inert
from turnfold.context import Context
from turnfold.errors import ModelError
from turnfold.formats import Message, role_of
from turnfold.messages.text import plain_text
from turnfold.messages.tokens import count_message
from turnfold.messages.turn import Turn
from turnfold.settings import Settings
from turnfold.steps.model import Model
from turnfold.summarizers.configured import configured_endpoint

_SIDES = ("Turnfold", "Truncation")
_SHOWN_FACTS = 12


def truncate(turns: Sequence[Turn], budget: int) -> list[Turn]:
    """The usual way out: the leading instructions, then the newest turns that fit the same budget."""
    leading = list(takewhile(lambda turn: role_of(turn.message) == "system", turns))
    budget -= _tokens(leading)
    start = len(turns)
    while start > len(leading) and (budget := budget - count_message(turns[start - 1].message)) >= 0:
        start -= 1
    return [*leading, *turns[start:]]


def heading(out: Console, title: str) -> None:
    out.print()
    out.rule(Text(title, "bold"), align="left", style="dim")


def contexts(out: Console, context: Context, truncated: Sequence[Turn]) -> None:
    heading(out, "The final context, beside truncation to the same budget")
    width = max(out.width // 2 - 2, 20)
    table = _table(expand=True)
    for side, tokens in zip(_SIDES, (context.tokens, _tokens(truncated)), strict=True):
        table.add_column(f"{side}: {tokens:,} tokens", ratio=1, overflow="fold")
    ours = _outline(list(zip(context.report.seqs, context.messages, strict=True)), width)
    theirs = _outline([(turn.seq, turn.message) for turn in truncated], width)
    if dropped := context.report.last_seq - len(truncated):
        theirs = Text.assemble((f"({dropped:,} older turns are gone)\n", "red"), theirs)
    table.add_row(ours, theirs)
    out.print(table)
    for seq, message in zip(context.report.seqs, context.messages, strict=True):
        if seq is None:
            summary = Text(inert(plain_text(message), lines=True))
            title = f"The summary of turns 1-{context.summarized_through}, as the model sees it"
            out.print()
            out.print(Panel(summary, title=Text(title), title_align="left", border_style="green"))


def planted_facts(
    out: Console, facts: Sequence[Planted], context: Context, truncated: Sequence[Turn]
) -> None:
    heading(out, "Which facts each context still holds, by a search of its text")
    texts = _texts(context, truncated)
    table = _table("Turn", "Fact", *_SIDES)
    for fact in facts:
        table.add_row(str(fact.seq), f"{fact.label}: {fact.words}", *(_mark(fact.words in t) for t in texts))
    out.print(table)


def carried_facts(
    out: Console, facts: Sequence[dict[str, Any]], context: Context, truncated: Sequence[Turn]
) -> None:
    if not facts:
        return
    heading(out, "Which facts each context still holds, by a search of its text")
    texts = _texts(context, truncated)
    rows = [(fact["seq"], " ".join(fact["text"].split())) for fact in facts]
    table = _table("Turn", "Fact", *_SIDES)
    for seq, words in rows[:_SHOWN_FACTS]:
        table.add_row(str(seq), _clipped(words, 160), *(_mark(words in text) for text in texts))
    held = (f"{sum(words in text for _, words in rows)} of {len(rows)}" for text in texts)
    table.add_row("", "All", *held, style="bold")
    out.print(table)
    out.print("Turnfold chose these facts itself. For a fair test, use: turnfold eval", style="dim")


def answers(
    out: Console, settings: Settings, facts: Sequence[Planted], context: Context, truncated: Sequence[Turn]
) -> None:
    heading(out, f"What {inert(settings.model_name)} answers from each context")
    model = configured_endpoint(settings)
    assert model is not None
    table = _table("Question", *_SIDES)
    with closing(model), out.status("Asking the model."):
        # One context at a time, so that the endpoint's prompt cache is of use.
        columns = [
            [_ask(model, messages, fact) for fact in facts]
            for messages in (context.messages, [turn.message for turn in truncated])
        ]
    for fact, *cells in zip(facts, *columns, strict=True):
        table.add_row(fact.question, *cells)
    out.print(table)


def figures(
    out: Console,
    turns: Sequence[Turn],
    context: Context,
    truncated: Sequence[Turn],
    timings: Timings,
    folds: Sequence[Any],
) -> None:
    heading(out, "Measured in this run")
    whole = _tokens(turns)
    tokens = Table.grid(padding=(0, 2))
    tokens.add_row("Whole history", f"{whole:,} tokens")
    for side, size in zip(_SIDES, (context.tokens, _tokens(truncated)), strict=True):
        tokens.add_row(side, f"{size:,} tokens, {size / whole:.0%} of that")
    if calls := sum(fold.calls for fold in folds):
        sent, written = sum(f.prompt_tokens for f in folds), sum(f.completion_tokens for f in folds)
        tokens.add_row("Stored folds cost", f"{sent:,} tokens in and {written:,} out; model calls: {calls}")
    out.print(tokens)
    out.print("These are the sizes of one prompt. For the cost with a cache, use: turnfold eval", style="dim")

    table = _table("Time")
    for title in ("Count", "Median", "Slowest"):
        table.add_column(title, justify="right")
    for name, times in (
        ("append, on the request path", timings.append),
        ("context, on the request path", timings.context),
        ("fold, in the background", [fold.seconds for fold in folds]),
    ):
        if times:
            spread = (statistics.median(times), max(times))
            table.add_row(name, str(len(times)), *(f"{seconds * 1000:,.1f} ms" for seconds in spread))
    out.print()
    out.print(table)
    out.print("The first append also opens a connection.", style="dim")


def _ask(model: Model, messages: Sequence[Message], fact: Planted) -> Text:
    question = {"role": "user", "content": f"{fact.question} Answer in one short sentence."}
    problem = ""
    for _ in range(4):
        try:
            answer = model.complete([*messages, question], max_tokens=150).text
        except ModelError as error:
            problem = str(error)
            if error.kind not in ("adapted", "cut_off"):
                break
        else:
            right = _bare(fact.words) in _bare(answer)
            return Text.assemble(_mark(right, "right: ", "wrong: "), _clipped(answer, 120))
    return Text(f"no answer: {inert(problem)}", "yellow")


def _bare(text: str) -> str:
    """4,200 and 4 200 are the same answer."""
    return "".join(filter(str.isalnum, text.casefold()))


def _outline(messages: Sequence[tuple[int | None, Message]], width: int) -> Text:
    """One line a turn, with the middle of a long run left out."""
    lines = []
    first_recent = max((n + 1 for n, (seq, _) in enumerate(messages) if seq is None), default=0)
    skipped = range(first_recent + 3, len(messages) - 3)
    for n, (seq, message) in enumerate(messages):
        if seq is None:
            lines.append(Text("(the summary, shown below)", "green"))
        elif n not in skipped or len(skipped) == 1:
            label = (f"{seq} {inert(role_of(message))}: ", "dim")
            lines.append(Text.assemble(label, _clipped(plain_text(message), width)))
            lines[-1].truncate(width, overflow="ellipsis")
        elif n == skipped[0]:
            lines.append(Text(f"({len(skipped)} more turns, word for word)", "dim"))
    return Text("\n").join(lines)


def _table(*titles: str, expand: bool = False) -> Table:
    return Table(*titles, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=expand)


def _texts(context: Context, truncated: Sequence[Turn]) -> list[str]:
    sides = (context.messages, [turn.message for turn in truncated])
    return [" ".join(" ".join(map(plain_text, messages)).split()) for messages in sides]


def _tokens(turns: Sequence[Turn]) -> int:
    return sum(count_message(turn.message) for turn in turns)


def _mark(good: bool, yes: str = "kept", no: str = "lost") -> Text:
    return Text(yes, "bold green") if good else Text(no, "bold red")


def _clipped(text: str, length: int) -> str:
    text = " ".join(text.split())
    return inert(text if len(text) <= length else text[: length - 3] + "...")
