"""Writes the table and the plot of docs/benchmarks.md from results.json."""

import collections
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BEGIN, END = "<!-- `make benchmark` writes from here -->\n", "<!-- to here. -->\n"
_TITLES = {
    "quality": "Multi30k after a fixed time",
    "long": "Multi30k, long recipe",
    "training": "Training, target tokens/s",
    "decoding": "t5-small, sentences/s",
    "small_model": "The 5-minute model, sentences/s",
    "first_step": "Seconds to the first training step",
    "start": "One sentence, seconds from start",
}


def write(results: dict[str, Any], docs: Path) -> None:
    page = docs / "benchmarks.md"
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    page.write_text(before + BEGIN + table(results) + END + rest.partition(END)[2], "utf-8")
    if "quality" in results:
        _plot(results["quality"]["rows"], docs / "time_to_quality.svg")


def table(results: dict[str, Any]) -> str:
    lines = ["| Measure | System | Result | BLEU |", "|---|---|---|---|"]
    machines = collections.defaultdict(list)
    versions: dict[str, str] = {}
    for name, title in _TITLES.items():
        if name not in results:
            lines.append(f"| {title} | | Not measured | |")
            continue
        for index, cells in enumerate(_rows(name, results[name]["rows"])):
            lines.append(f"| {' | '.join(['' if index else title, *cells])} |")
        machines[results[name]["hardware"]].append(title)
        versions |= results[name]["versions"]
    lines.append("")
    for machine, titles in machines.items():
        lines.append(f"{'Hardware' if len(machines) == 1 else '; '.join(titles)}: {machine}.")
    lines.append(f"Versions: {', '.join(f'{name} {version}' for name, version in versions.items())}.")
    if "quality" in results:
        lines += ["", "![BLEU against wall time](time_to_quality.svg)"]
    return "\n".join(lines) + "\n"


def _rows(measure: str, rows: list[dict[str, Any]]) -> Iterator[list[str]]:
    for row in sorted(rows, key=lambda row: row.get("minutes", 0)):
        last = row["runs"][-1]
        bleu = f"{last['bleu']:.1f}" if "bleu" in last else ""
        if measure == "long":
            bleu += f" ({last['tokenised_bleu']:.2f} lower-cased and tokenised)"
        if "minutes" in row:
            yield [row["label"], f"{last['seconds'] / 60:.1f} min", bleu]
        else:
            values = [run["rate"] if "rate" in run else run["seconds"] for run in row["runs"]]
            number_format = ",.0f" if min(values) > 100 else ".1f"
            median, low, high = (format(pick(values), number_format) for pick in (statistics.median, min, max))
            yield [row["label"], f"{median} ({low}–{high})", bleu]


def _plot(rows: list[dict[str, Any]], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    curves = collections.defaultdict(list)
    for row in rows:
        curves[row["label"]].append((row["runs"][0]["seconds"] / 60, row["runs"][0]["bleu"]))
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
    axes.set(xlabel="Minutes from raw text (each point is a run of its own)", ylabel="BLEU, Multi30k test 2016")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
