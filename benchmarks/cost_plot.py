"""Plots total cost against evidence recall, from runs of `turnfold eval --json`.

Runs with the same title share a panel.

python -m benchmarks.cost_plot BEAM=beam-default.json BEAM=beam-cached.json --output docs/images/cost.png
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import click
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Run = dict[str, Any]

POLICY_STYLES = (("#0b62a4", "o-"), ("#2e8b57", "D-"), ("#8a4fbf", "^-"), ("#a67c00", "v-"))
TRUNCATION_STYLE = ("#c8571b", "s")  # no line: its cost rises and then falls with the budget
TICKS = (0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 10)


class Point(NamedTuple):
    size: int  # the tokens that recall or truncation may take
    cost: float
    recall: float


def points(runs: list[Run], method: str) -> list[Point]:
    found = {}
    for run in runs:
        recall = {
            row["budget"]: row["evidence_recall"] for row in run["questions"] if row["method"] == method
        }
        for row in run["cost"]["methods"]:
            if row["method"] == method:
                cap = {"facts": 0, "recall": run["recall_tokens"]}.get(method)
                size = row["budget"] if cap is None else cap
                found[size, row["budget"]] = Point(size, row["total_ratio"], recall[row["budget"]])
    return sorted(found.values())


def line(axes: Axes, found: list[Point], label: str, style: tuple[str, str], offset: tuple[int, int]) -> None:
    color, form = style
    axes.plot([p.cost for p in found], [p.recall for p in found], form, label=label, color=color, ms=5)
    for point in found:
        text = f"{point.size / 1000:g}k" if point.size else "no query"
        side = "left" if offset[0] > 0 else "right"
        axes.annotate(text, point[1:], offset, textcoords="offset points", ha=side, color=color, size=8)


def draw(axes: Axes, title: str, runs: list[Run], policies: list[str]) -> None:
    for number, name in enumerate(policies):
        if own := [run for run in runs if run["policy"]["name"] == name]:
            found = points(own, "facts")[:1] + points(own, "recall")
            style, offset = POLICY_STYLES[number % len(POLICY_STYLES)], (-6, 4) if number % 2 else (6, -9)
            line(axes, found, f"Policy {name}, by tokens of recall", style, offset)
    line(axes, points(runs, "truncation"), "Truncation, by budget", TRUNCATION_STYLE, (5, 4))
    axes.plot([1], [1], "k*", markersize=11, label="Whole history")
    axes.axvline(1, color="#999999", linewidth=0.8, linestyle=":", zorder=0)
    conversations = runs[0]["conversations"]
    tokens = round(sum(each["tokens"] for each in conversations) / len(conversations), -3)
    axes.set_title(
        f"{title}: {len(conversations)} conversations of about {tokens:,.0f} tokens", size=10, loc="left"
    )
    axes.set_xscale("log")
    least, most = axes.dataLim.intervalx
    axes.set_xticks(TICKS, [f"{tick:g}" for tick in TICKS])
    axes.minorticks_off()
    axes.set(xlabel="Total cost, as a multiple of the whole history's (log scale)")
    axes.set(xlim=(least / 1.5, most * 1.3), ylim=(-0.06, 1.06))
    axes.grid(axis="y", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def read_run(path: str) -> Run:
    try:
        run = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise click.ClickException(f"{path} cannot be read: {error}") from None
    if not isinstance(run, dict) or not run.get("questions") or not (run.get("cost") or {}).get("requests"):
        raise click.ClickException(f"{path} is not the JSON of a priced run with labelled questions.")
    return run


@click.command(help=__doc__)
@click.argument("arguments", metavar="TITLE=FILE...", nargs=-1, required=True)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default="cost.png")
def main(arguments: tuple[str, ...], output: Path) -> None:
    titled: dict[str, list[Run]] = defaultdict(list)
    for argument in arguments:
        title, _, path = argument.rpartition("=")
        titled[title or "Conversations"].append(read_run(path))
    policies = list(dict.fromkeys(run["policy"]["name"] for runs in titled.values() for run in runs))
    figure = Figure(figsize=(5.5 * len(titled), 4.4), layout="constrained")
    panels = figure.subplots(1, len(titled), sharey=True, squeeze=False)[0]
    for axes, (title, runs) in zip(panels, titled.items(), strict=True):
        draw(axes, title, runs, policies)
    panels[0].set_ylabel("Evidence recall")
    legend = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2 * len(titled), frameon=False)
    figure.savefig(output, dpi=120)
    click.echo(f"Wrote {output}.")


if __name__ == "__main__":
    main()
