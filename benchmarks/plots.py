"""The figure for docs/measurements.md."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

OURS, THEIRS = "#1f6feb", "#8b949e"


def draw(results: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)

    reads = results["scale"]["length"]["milliseconds"]
    for name, label, color in (
        ("langchain_history", "LangChain PostgresChatMessageHistory", THEIRS),
        ("context", "Turnfold context", OURS),
    ):
        left.loglog(
            [int(length) for length in reads[name]],
            list(reads[name].values()),
            "o-",
            color=color,
            label=label,
        )
    left.set(title="One read, by the conversation's length", xlabel="turns", ylabel="p50, ms")
    left.legend(frameon=False, loc="upper right", fontsize=8)
    left.set_ylim(top=max(reads["langchain_history"].values()) * 20)

    inline = results["inline"]
    p99 = [inline["turnfold"]["p99_ms"], inline["langchain"]["p99_ms"]]
    bars = right.bar(["Turnfold", "LangChain SummarizationMiddleware"], p99, color=[OURS, THEIRS], width=0.5)
    right.bar_label(bars, fmt="%.1f ms")
    right.set(title="Time added to a turn, with an 800 ms summarizer", ylabel="p99, ms")
    right.margins(y=0.12)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
