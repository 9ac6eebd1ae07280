"""The plots of a comparison. Each is None where it would be empty."""

import re
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from deepal.reporting import stats
from deepal.reporting.comparison import Comparison, GroupResult
from deepal.reporting.ranks import panels
from deepal.reporting.runs import BASELINE
from deepal.reporting.stats import Floats
from deepal.runtime import atomic

MAX_CLASSES, MAX_COLUMNS = 30, 4
# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = "os^Dv"
# Names are the user's, and a $ in one is not a formula.
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}
_UNFINISHED: Any = {"linestyle": ":", "linewidth": 1, "fillstyle": "none"}

Style = dict[str, Any]


def save_plots(comparison: Comparison, folder: Path) -> dict[str, bytes]:
    """Write each plot as PNG and PDF. Returns the PNGs by kind."""
    stem = re.sub(r"[^\w-]+", "_", comparison.name)
    saved = {}
    with rc_context(_PLAIN_TEXT):
        for kind, draw in {"curves": _curves, "gains": _gains, "classes": _classes}.items():
            if figure := draw(comparison):
                saved[kind] = _saved(figure, folder, f"{stem}-{kind}")
    return saved


def save_overview(comparisons: Sequence[Comparison], folder: Path) -> bytes | None:
    """One figure, with the curves of each data set and protocol, if there are several."""
    by_protocol, by_name = panels(comparisons), {each.name: each for each in comparisons}
    cells = [(p, data, groups) for p, sets in by_protocol.items() for data, groups in sets.items()]
    if len(cells) < 2:
        return None
    names = sorted({name for *_, groups in cells for name in groups})
    styles, legend = dict(zip(names, _styles(names), strict=True)), {}
    columns = min(max(len(by_name), 2), MAX_COLUMNS)
    rows = ceil(len(cells) / columns)
    with rc_context(_PLAIN_TEXT):
        figure = Figure(figsize=(3.4 * columns + 2, 3.2 * rows), layout="constrained")
        for place, (protocol, data, groups) in enumerate(cells, 1):
            axes = _tidied(figure.add_subplot(rows, columns, place), by_name[data].quantity)
            axes.set_title(fill(data, 36) + f"\n{fill(protocol, 44)}" * bool(protocol), size=9)
            for name, result in groups.items():
                legend[name] = _mean_band(axes, result, styles[name] | {"markersize": 3})
            legend |= _ceilings(axes, by_name[data])
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        return _saved(_with_legend(figure, legend), folder, "all")


def _saved(figure: Figure, folder: Path, stem: str) -> bytes:
    for suffix in ("png", "pdf"):
        with atomic.replacing(folder / f"{stem}.{suffix}") as scratch:
            figure.savefig(scratch, dpi=150)
    return (folder / f"{stem}.png").read_bytes()


def _mean_band(axes: Axes, result: GroupResult, style: Style) -> Line2D:
    mean = result.own.curve
    assert mean
    samples = np.array([curve.at(mean.labels) for curve in result.group.curves.values()])
    return _band(axes, mean.labels, samples, style, (0, 1))


def _ceilings(axes: Axes, comparison: Comparison) -> dict[str, Line2D]:
    found = ((x.group, x.own.accuracy) for x in comparison.results if x.group.is_ceiling)
    return {
        group.name: axes.axhline(accuracy.mean, color="black", linestyle=(0, (6, 2 + at)), lw=1)
        for at, (group, accuracy) in enumerate(found)
        if accuracy
    }


def _curves(comparison: Comparison) -> Figure | None:
    if not comparison.measure:
        return None
    figure, axes = _against_labels(comparison.measure.replace("_", " ").replace(" ap", " AP"))
    legend, has_unfinished = {}, False
    for result, style in _styled(comparison):
        name = result.group.name
        if result.own.curve:
            legend[name] = _mean_band(axes, result, style)
        for curve in (run.curve for run in result.group.unfinished if run.curve):
            (line,) = axes.plot(curve.labels, curve.accuracy, **style | _UNFINISHED)
            legend.setdefault(name, line)
            has_unfinished = True
    legend |= _ceilings(axes, comparison)
    if has_unfinished:
        legend["an unfinished run"] = Line2D([], [], linestyle=":", color="grey")
    if len(targets := {result.target for result, _ in _styled(comparison)}) == 1:
        for target in filter(None, targets):
            legend[f"target, {target:.1%}"] = axes.axhline(target, color="grey", ls="--", lw=1)
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, 1.005))  # The band of a few seeds can pass 0 or 100%.
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _with_legend(figure, legend)


def _gains(comparison: Comparison) -> Figure | None:
    figure, axes = _against_labels(
        f"{comparison.quantity} minus {comparison.baseline}'s, in points"
    )
    legend = {}
    for result, style in _styled(comparison):
        theirs = result.baseline.group.curves if result.baseline else {}
        pairs = [(c, theirs[seed]) for seed, c in result.group.curves.items() if seed in theirs]
        if len(grid := stats.shared_grid([curve for pair in pairs for curve in pair])):
            gains = np.array([ours.at(grid) - usual.at(grid) for ours, usual in pairs])
            legend[result.group.name] = _band(axes, grid, 100 * gains, style, (-100, 100))
    axes.axhline(0, color="black", linewidth=1)
    return _with_legend(figure, legend) if legend else None


def _classes(comparison: Comparison) -> Figure | None:
    totals = {r.group.name: np.sum(r.own.picks, axis=0) for r in comparison.results if r.own.picks}
    if not totals:
        return None
    shares = np.array([counts / counts.sum() for counts in totals.values()])
    figure = Figure(figsize=(9, 1.3 + 0.4 * len(totals)), layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(shares, cmap="Blues", vmin=0, aspect="auto", interpolation="nearest")
    axes.set_yticks(range(len(totals)), [fill(name, 36) for name in totals])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(comparison.classes) > MAX_CLASSES:
        axes.set_xlabel("class number")
        figure.colorbar(image, format=PercentFormatter(1), label="share of the picks")
        return figure
    names = [name if len(name) <= 24 else f"{name[:23]}…" for name in comparison.classes]
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    for (row, column), share in np.ndenumerate(shares):
        colour = "white" if share > 0.6 * shares.max() else "black"
        axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour, size=8)
    return figure


def _styled(comparison: Comparison) -> Iterator[tuple[GroupResult, Style]]:
    """Give each group but the ceilings the same style in every plot."""
    results = [result for result in comparison.results if not result.group.is_ceiling]
    return zip(results, _styles([result.group.name for result in results]), strict=True)


def _styles(names: Sequence[str]) -> Iterator[Style]:
    """Random is black. Once the colours are used up, the markers and the lines change."""
    random, others = cycle(product(MARKERS, ["#222222"])), cycle(product(MARKERS, COLOURS))
    for name in names:
        marker, colour = next(random if name.split(" ")[0] == BASELINE else others)
        line = "-" if marker == MARKERS[0] else "-."
        yield {"color": colour, "marker": marker, "markersize": 4, "linestyle": line}


def _band(
    axes: Axes, labels: Floats, samples: Floats, style: Style, limits: tuple[int, int]
) -> Line2D:
    """The mean of samples [seeds, labels], with its interval as far as `limits` allow."""
    mean = samples.mean(axis=0)
    if len(samples) > 1:
        half_width = stats.half_width(samples)
        low, high = (mean - half_width).clip(*limits), (mean + half_width).clip(*limits)
        axes.fill_between(labels, low, high, fc=style["color"], alpha=0.12)
    return axes.plot(labels, mean, markevery=max(1, len(labels) // 20), **style)[0]


def _against_labels(what: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    return figure, _tidied(figure.add_subplot(), what)


def _tidied(axes: Axes, what: str) -> Axes:
    axes.set(xlabel="labels", ylabel=what)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _with_legend(figure: Figure, lines: dict[str, Line2D]) -> Figure:
    names = [fill(name, 36) for name in lines]
    figure.set_figheight(
        max(figure.get_figheight(), 0.25 * sum(1 + name.count("\n") for name in names))
    )
    figure.legend([*lines.values()], names, loc="outside right upper", frameon=False)
    return figure
