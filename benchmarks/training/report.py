"""Prints measurements as Markdown tables, and draws the chart."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.training.measurements import OURS, Row

StepTimes = dict[tuple[str, int], dict[str, float]]

_COLOURS = {
    "compiled": "#0b5cad",
    "eager": "#6aa9e0",
    "torch default": "#c9c9c9",
    "torch tuned": "#e8913a",
    "torch.compile": "#b5651d",
    "jax.jit": "#5a9e6f",
}


def print_rows(title: str, rows: Iterable[Row]) -> list[Row]:
    """Print each row as soon as it is measured, and return them all."""
    printed = []
    for row in rows:
        if not printed:
            print(f"\n| {title:<48} | {'shapegrad':>11} | {'Against':<28} | Ratio | At most     |")
            print(f"|{'-' * 50}|{'-' * 12}:|{'-' * 30}|{'-' * 6}:|{'-' * 13}|")
        target = "" if row.target is None else f"{row.target:.2f}{'' if row.holds else ' MISSED'}"
        ours, theirs = f"{row.ours:.4g} {row.unit}", f"{row.peer}: {row.theirs:.4g} {row.unit}"
        print(f"| {row.case:<48} | {ours:>11} | {theirs:<28} | {row.ratio:5.2f} | {target:<11} |", flush=True)
        printed.append(row)
    return printed


def print_step_times(step_times: StepTimes) -> None:
    contenders = list(next(iter(step_times.values())))
    print("\n| ms per step | Threads | " + " | ".join(f"{name:>13}" for name in contenders) + " |")
    print("|-------------|--------:|" + f"{'-' * 14}:|" * len(contenders))
    for (name, threads), times in step_times.items():
        print(f"| {name:<11} | {threads:>7} | " + " | ".join(f"{t * 1e3:>13.4g}" for t in times.values()) + " |")


def draw_chart(step_times: StepTimes, path: Path) -> None:
    """Save one panel of bars per workload and thread count."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = [name for name, _ in Counter(name for name, _ in step_times).most_common()]  # empty panels go last
    counts = sorted({threads for _, threads in step_times})
    figure = Figure(figsize=(1 + 2.6 * len(names), 0.4 + 2.1 * len(counts)), layout="constrained")
    panels = figure.subplots(len(counts), len(names), squeeze=False)
    for threads, line in zip(counts, panels, strict=True):
        labelled = False
        for name, panel in zip(names, line, strict=True):
            times = step_times.get((name, threads))
            if times is None:
                panel.set_axis_off()
                continue
            labels = [f"shapegrad {contender}" if contender in OURS else contender for contender in times]
            bars = panel.barh(labels, [t * 1e3 for t in times.values()], color=[_COLOURS[c] for c in times])
            panel.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
            panel.set_title(f"{name}, {threads} thread{'s' * (threads > 1)}", fontsize=10)
            panel.invert_yaxis()
            panel.margins(x=0.22)
            panel.tick_params(left=False, bottom=False, labelbottom=False, labelleft=not labelled, labelsize=9)
            panel.spines[["top", "right", "bottom"]].set_visible(False)
            labelled = True
    figure.suptitle("Milliseconds per training step (lower is better)", fontsize=11)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Text stays text, and the same times give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "shapegrad"}):
        figure.savefig(path, dpi=130, metadata={"Date": None} if path.suffix == ".svg" else None)
