"""Draws the charts of docs/ from the results beside them."""

import csv
import statistics
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"


class Time(NamedTuple):
    us: float
    peer: str


def read(name: str) -> list[tuple[str, Time]]:
    with (DOCS / name).open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [(row["workload"], Time(float(row["us"]), row["peer"])) for row in rows]


def draw(results: str, title: str) -> None:
    ours = {name: time.us for name, time in read(f"{results}.csv") if time.peer == "nereid"}
    peers = read("peers-h200.csv")
    best = {name: min(time for workload, time in peers if workload == name) for name in ours}
    ratios = [best[name].us / us for name, us in ours.items()]

    # Text stays text, and the same results give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nereid", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 1 + 0.23 * len(ours)), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
    axes.barh(list(ours), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for row, ((name, us), ratio) in enumerate(zip(ours.items(), ratios, strict=True)):
        label = f" {us:,.4g} against {best[name].us:,.4g} ({best[name].peer})"
        axes.text(max(ratio, 1), row, label, va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0.8, max(ratios) + 0.9), ylim=(len(ours) - 0.3, -0.7))
    axes.set_xlabel("Speed over the best peer's in another run. Labels are microseconds.")
    axes.set_title(f"{title} on an H200: geometric mean {statistics.geometric_mean(ratios):.2f}x")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / f"{results}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw("serving-h200", "The attention step")
    draw("results-h200", "Single kernels")
