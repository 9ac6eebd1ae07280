"""Draws the figure in docs/performance.md from the --json files of the two speed benchmarks."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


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
    for name in ("kernel", "selection", "out"):
        parser.add_argument(name, type=Path)
    *sources, out = vars(parser.parse_args()).values()
    kernel, selection = (json.loads(path.read_text()) for path in sources)
    figure = Figure(figsize=(7.6, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    by_shape = {f"C = {row['shape'][2]}": row["seconds"] for row in kernel["results"]}
    bars(left, by_shape, "Four scores of 160 MB of logits", "seconds")
    del selection["machine"]
    bars(right, selection, "MC-dropout selection, T = 20", "seconds")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    main()
