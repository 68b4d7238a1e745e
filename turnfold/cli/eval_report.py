"""The tables of `turnfold eval`."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from turnfold.cli.terminal import inert
from turnfold.evaluation.methods import METHODS, TITLES
from turnfold.evaluation.results import Results

Figures = dict[str, Any]

_MISSES_SHOWN = 10
_NO_QUERY = {
    "facts_from_filler": "Shown facts that come from filler",
    "user_turns_in_filler": "  For comparison: user turns that are filler",
    "preferences_in_context": "Preferences in the context",
    "preferences_in_facts": "  In the facts",
    "stale_values": "Changed values shown as current, without the new",
    "stale_values_in_facts": "  Reading the facts alone",
    "wrongly_replaced_values": "Current values marked as replaced",
    "planted_facts_kept": "Planted facts kept",
}


def print_results(out: Console, results: Results) -> None:
    def total(key: str) -> int:
        return sum(conversation[key] for conversation in results["conversations"])

    # A name that the terminal's encoding lacks must not cost a long run its results.
    if isinstance(out.file, io.TextIOWrapper):
        out.file.reconfigure(errors="backslashreplace")
    out.print(
        f"Conversations: {len(results['conversations']):,}, with {total('turns'):,} turns and "
        f"{total('tokens'):,} tokens. Folds: {total('folds'):,}."
    )
    encoder = f" Encoder: {results['encoder']}." if results["encoder"] else ""
    out.print(inert(f"Summarizer: {results['model']}. Policy: {results['policy']['name']}.{encoder}"))
    if total("model_calls"):
        out.print(
            f"Model calls for folds: {total('model_calls'):,}, with {total('prompt_tokens'):,} prompt and "
            f"{total('completion_tokens'):,} completion tokens."
        )
    for budget in results["budgets"]:
        for section, title, cell in (
            ("questions", "Evidence recall", _recall),
            ("facts", "Facts kept", _kept),
        ):
            if rows := [row for row in results[section] if row["budget"] == budget]:
                out.print(f"\n{title} within {budget:,} tokens", style="bold")
                out.print(_table(rows, cell, planted=section == "facts"))
    if results["questions"] or results["facts"]:
        out.print(
            '\n"+ facts" is context() with no query. '
            '"+ recall" is the full product: the question is the query.',
            style="dim",
        )
    if results["cost"] and results["cost"]["requests"]:
        _print_cost(out, results)
    if results["no_query"]:
        out.print("\nCarried with no query", style="bold")
        out.print(_no_query(results["no_query"]))
    _misses(out, results)
    for note in results["notes"]:
        out.print(inert(f"Note: {note}"), soft_wrap=True)
    for problem in results["problems"]:
        out.print(inert(f"Problem: {problem}"), style="red", soft_wrap=True)


def _table(rows: Sequence[Figures], cell: Callable[[Figures], str], *, planted: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Kind", overflow="fold")
    for title in ("Count", *(TITLES[method] for method in METHODS)):
        table.add_column(title, justify="right", no_wrap=True)
    for kind, first in rows[0]["kinds"].items():
        table.add_row(inert(kind), f"{first['count']:,}", *(cell(row["kinds"][kind]) for row in rows))
    table.add_row("All", f"{rows[0]['count']:,}", *map(cell, rows), style="bold", end_section=True)
    if planted:
        table.add_row("Word for word", "", *(f"{row['evidence_recall']:.0%}" for row in rows))
    if answered := max(row["answered"] for row in rows):
        scores = ("-" if row["answer_score"] is None else f"{row['answer_score']:.3f}" for row in rows)
        table.add_row("Answer score", f"{answered:,}", *scores)
    table.add_row("Mean tokens", "", *(f"{row['mean_tokens']:,}" for row in rows))
    table.add_row("Most tokens", "", *(f"{row['max_tokens']:,}" for row in rows))
    return table


def _print_cost(out: Console, results: Results) -> None:
    cost = results["cost"]
    prices, cache, summarizer = cost["prices"], cost["cache"], cost["summarizer"]
    for budget in results["budgets"]:
        out.print(f"\nCost of {cost['requests']:,} requests within {budget:,} tokens", style="bold")
        out.print(_cost_table(cost, budget))
    lines = [
        f"A million input tokens cost {prices['input']:g}, or {prices['cached']:g} from the cache and "
        f"{prices['cache_write']:g} into it.",
        f"It holds prefixes of {cache['least_tokens']:,} tokens or more for {cache['seconds']:,g} s.",
        "Replies and tool definitions are not priced.",
        f"The summarizer's tokens cost {prices['summarizer_input']:g} in and "
        f"{prices['summarizer_output']:g} out.",
    ]
    if summarizer["estimated"]:
        lines.append(
            f"Its bill is an estimate: a model would have been sent about {summarizer['prompt_tokens']:,} "
            f"tokens, and have written up to {summarizer['completion_tokens']:,}."
        )
    if results["recall_tokens"] is not None:
        lines.append(f"Recall is capped at {results['recall_tokens']:,} tokens.")
    out.print(f"\n{' '.join(lines)}", style="dim")


def _cost_table(cost: Figures, budget: int) -> Table:
    columns = [cost["whole_history"], *(row for row in cost["methods"] if row["budget"] == budget)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("", overflow="fold")
    for title in ("Whole history", *(TITLES[method] for method in METHODS)):
        table.add_column(title, justify="right", no_wrap=True)
    # Enough decimals for three digits of the whole history's cost, however small that is.
    decimals = max(2, 3 - math.ceil(math.log10(columns[0]["total_cost"] or 1)))

    def add(label: str, key: str, form: str, style: str | None = None) -> None:
        cells = ("-" if each[key] is None else format(each[key], form) for each in columns)
        table.add_row(label, *cells, style=style)

    table.add_row("Mean tokens", *(f"{each['tokens'] / cost['requests']:,.0f}" for each in columns))
    table.add_row(
        "From the cache", *(f"{each['cached_tokens'] / max(each['tokens'], 1):.0%}" for each in columns)
    )
    add("Input cost", "input_cost", f",.{decimals}f")
    add(
        "Summarizer, est." if cost["summarizer"]["estimated"] else "Summarizer",
        "summarizer_cost",
        f",.{decimals}f",
    )
    add("Total cost", "total_cost", f",.{decimals}f")
    add("Input / whole", "input_ratio", ".2f")
    add("Total / whole", "total_ratio", ".2f", "bold")
    return table


def _no_query(figures: dict[str, Figures]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Figure", overflow="fold")
    for title in ("Count", "Of", "Share"):
        table.add_column(title, justify="right", no_wrap=True)
    for name, row in figures.items():
        table.add_row(_NO_QUERY[name], f"{row['count']:,}", f"{row['of']:,}", f"{row['share']:.1%}")
    return table


def _recall(figures: Figures) -> str:
    return f"{figures['evidence_recall']:.3f}"


def _kept(figures: Figures) -> str:
    return f"{figures['kept'] / figures['count']:.0%}"


def _misses(out: Console, results: Results) -> None:
    budget = results["budgets"][-1]
    missed = [
        f"{conversation['id']}, turn {question['evidence'][0]}: "
        f"{question['question']} ({question['answers'][0]})"
        for conversation in results["conversations"]
        for question in conversation["questions"]
        for score in question["scores"]
        if (score["budget"], score["method"], score.get("kept")) == (budget, "facts", False)
    ]
    if missed:
        out.print(f"\nFacts missing with no query, within {budget:,} tokens", style="bold")
        for line in missed[:_MISSES_SHOWN]:
            out.print(inert(line), soft_wrap=True)
        if len(missed) > _MISSES_SHOWN:
            out.print(f"And {len(missed) - _MISSES_SHOWN:,} more; --json lists them all.")
