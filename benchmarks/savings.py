"""How many random labels match the defaults' 100, on the same features of real photos?"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import cases
from benchmarks.baseline import random_curve
from benchmarks.trials import DEFAULT, Results, Trial

SIZES = (20, 40, 100, 200, 400, 600, 1000, 1600)
SHOWN = {20: 0, 80: 3, 100: 4, 400: -1}  # Labels, and their round.
NAMES = [
    *(f"{name}/{encoder}" for name in cases.SETS for encoder in cases.ENCODERS),
    *(f"{name}/siglip2_dinov2" for name in ("groceries", "satellite")),
    *(f"coffee/siglip2/{disease}" for disease in cases.DISEASES),
]


def labels_to_reach(accuracy: float, sizes: list[int], curve: np.ndarray) -> float:
    """By interpolation in the logarithm. Past the curve's end, it is the largest size."""
    return float(np.exp(np.interp(accuracy, np.maximum.accumulate(curve), np.log(sizes))))


def plot(panels: dict[str, tuple[np.ndarray, list[int], np.ndarray]], path: Path) -> None:
    figure = Figure(figsize=(2.8 * len(panels), 3), layout="constrained")
    for axes, (title, (ours, sizes, curve)) in zip(
        figure.subplots(1, len(panels)), panels.items(), strict=True
    ):
        needed = labels_to_reach(ours[4], sizes, curve)
        axes.semilogx(20 * np.arange(1, len(ours) + 1), ours, label="deepal", linewidth=2)
        axes.semilogx(sizes, curve, label="random labels", color="0.5")
        axes.plot([100, needed], [ours[4]] * 2, "k:o", markersize=4, linewidth=1)
        whole = "all " if needed > sizes[-1] - 1 else ""
        axes.set(title=f"{title}\n100 labels match {whole}{needed:,.0f}", xlabel="labels")
        axes.set_xticks([20, 100, 400, 2000], ["20", "100", "400", "2,000"])
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("test accuracy, %")
    figure.axes[0].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases.add_arguments(parser)
    parser.add_argument("--plot", type=Path, help="of the default encoder's best and worst case")
    options = parser.parse_args()
    source = cases.Cases.of(options)
    trials = {name: Trial(name, DEFAULT, budget=400) for name in NAMES if source.has(name)}
    results, curves, needed = Results(options, source, trials.values()), {}, {}
    print(f"| case | {' | '.join(map(str, SHOWN))} | random labels to match 100 | longest wait |")
    for name, trial in trials.items():
        ours, wait = 100 * results.of(trial).mean(0), results.of(trial, "wait_s").max()
        pool = len(source.make(name, 0).y)
        sizes = [*(size for size in SIZES if size < pool), pool]
        curves[name] = ours, sizes, random_curve(source, name, sizes, options.seeds)
        needed[name] = labels_to_reach(ours[4], *curves[name][1:])
        cells = " | ".join(f"{ours[round]:.1f}" for round in SHOWN.values())
        print(f"| {name} | {cells} | {needed[name]:,.0f} | {wait:.1f} s |", flush=True)
    if options.plot:
        ranked = sorted((name for name in needed if "siglip2" in name.split("/")), key=needed.get)
        ranks = {ranked[-1]: " (best)", "groceries/siglip2": "", "satellite/siglip2": ""}
        ranks[ranked[0]] = " (worst)"
        titled = {n.replace("/siglip2", "") + rank: curves[n] for n, rank in ranks.items()}
        plot(titled, options.plot)


if __name__ == "__main__":
    main()
