"""Draws the figure in docs/performance.md from the --json files of the three speed benchmarks."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.scale import STRATEGIES


def bars(axes: Axes, groups: dict[str, dict[str, float]], title: str, unit: str) -> None:
    entrants = list(next(iter(groups.values())))
    for place, entrant in enumerate(entrants):
        colour = "C0" if entrant == "deepal" else "0.7" if "plain" in entrant else f"C{place}"
        rows = np.arange(len(groups)) * (len(entrants) + 1) + place
        axes.barh(rows, [times[entrant] for times in groups.values()], color=colour, label=entrant)
    axes.set_yticks((np.arange(len(groups)) + 0.5) * (len(entrants) + 1) - 1, list(groups))
    axes.set(title=title, xlabel=unit)
    axes.invert_yaxis()
    axes.legend(frameon=False, fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("kernel", "selection", "scale", "out"):
        parser.add_argument(name, type=Path)
    *sources, out = vars(parser.parse_args()).values()
    kernel, selection, scale = (json.loads(path.read_text()) for path in sources)
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    by_shape = {f"C = {row['shape'][2]}": row["seconds"] for row in kernel["results"]}
    bars(left, by_shape, "Four scores of 160 MB of logits", "seconds")
    del selection["machine"]
    bars(middle, selection, "MC-dropout selection, T = 20", "seconds")
    for name in STRATEGIES:
        rows, seconds = ([pool[key] for pool in scale["pools"]] for key in ("rows", name))
        right.loglog(rows, seconds, marker="o", label=name)
    right.set(title="Selection on cached features", xlabel="items", ylabel="seconds")
    right.legend(frameon=False, fontsize=8)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
