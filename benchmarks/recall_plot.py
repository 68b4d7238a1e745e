"""Plots evidence recall against the budget, from runs of `turnfold eval --json` with several budgets.

python -m benchmarks.recall_plot LoCoMo=locomo.json BEAM=beam.json --output docs/images/recall.png
"""

import json
from pathlib import Path
from typing import Any

import click
from matplotlib.axes import Axes
from matplotlib.figure import Figure

LINES = {
    "recall": ("Turnfold with recall, by words", "#0b62a4", "o"),
    "truncation": ("Newest turns that fit", "#c8571b", "s"),
    "facts": ("Summary and facts, no query", "#3a9a5b", "D"),
    "summary": ("Summary only", "#777777", "^"),
}


def draw(axes: Axes, title: str, run: dict[str, Any]) -> None:
    for method, (label, color, marker) in LINES.items():
        recall = [row["evidence_recall"] for row in run["questions"] if row["method"] == method]
        axes.plot(run["budgets"], recall, label=label, color=color, marker=marker, markersize=5)
        for point in zip(run["budgets"], recall, strict=True) if method == "recall" else ():
            axes.annotate(
                f"{point[1]:.2f}",
                point,
                (-5, 7),
                textcoords="offset points",
                ha="center",
                color=color,
                size=9,
            )
    conversations = run["conversations"]
    tokens = round(sum(each["tokens"] for each in conversations) / len(conversations), -3)
    questions = run["questions"][0]["count"]
    axes.set_title(
        f"{title}: {questions:,} questions, {len(conversations)} conversations of about {tokens:,.0f} tokens",
        size=10,
        loc="left",
    )
    axes.set_xscale("log")
    axes.set_xticks(run["budgets"], [f"{budget:,}" for budget in run["budgets"]])
    axes.minorticks_off()
    axes.set(xlabel="Budget (tokens, log scale)", ylim=(0, 1.08))
    axes.grid(axis="y", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


@click.command(help=__doc__)
@click.argument("runs", metavar="TITLE=FILE...", nargs=-1, required=True)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default="recall.png")
def main(runs: tuple[str, ...], output: Path) -> None:
    figure = Figure(figsize=(5.5 * len(runs), 4.2), layout="constrained")
    panels = figure.subplots(1, len(runs), sharey=True, squeeze=False)[0]
    for axes, argument in zip(panels, runs, strict=True):
        title, _, path = argument.rpartition("=")
        try:
            run = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise click.ClickException(f"{path} cannot be read: {error}") from None
        if not isinstance(run, dict) or not run.get("questions"):
            raise click.ClickException(f"{path} is not the JSON of a run with labelled questions.")
        draw(axes, title or Path(path).stem, run)
    panels[0].set_ylabel("Evidence recall")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(output, dpi=120)
    click.echo(f"Wrote {output}.")


if __name__ == "__main__":
    main()
