"""Stream rules on Fashion-MNIST: accuracy at equal labels, and the label rate under drift."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import deepal
from benchmarks.paired import print_paired
from deepal.config import presets
from deepal.data import Data, from_arrays, load_named

RATE, SEEDS, WINDOW = 0.1, range(5), 2000
SIZES = {"initial": 100, "batch": 100, "rate": RATE, "verbose": False}


def curve(data: Data, rule: str, seed: int) -> list[float]:
    with tempfile.TemporaryDirectory() as out:
        options = SIZES | {"settings": {"stream.shuffle": True}, "seed": seed, "out": out}
        result = deepal.stream("mlp", data, rule=rule, budget=1000, **options)
    return [row["accuracy"] for row in result.history]


def drifting(data: Data, seed: int) -> Data:
    """Four spells of 4,000: five classes; the other five; all, fading into noise; two easy ones."""
    rng, truth = np.random.default_rng(seed), np.asarray(data.truth)
    spells = (range(5), range(5, 10), range(10), (1, 8))
    ids = np.concatenate(
        [rng.choice(np.flatnonzero(np.isin(truth, list(c))), 2 * WINDOW, False) for c in spells]
    )
    x = data.train.fetch(ids).float().numpy()
    fading = slice(4 * WINDOW, 6 * WINDOW)
    noise = np.linspace(0, 120, 2 * WINDOW)[:, None, None, None]
    x[fading] += noise * rng.normal(size=x[fading].shape)
    return from_arrays({"x_train": x.clip(0, 255).astype(np.uint8), "y_train": truth[ids]})


def rates(data: Data, rule: str, seed: int) -> np.ndarray:
    """The share that was bought of each window of arrivals."""
    with tempfile.TemporaryDirectory() as out:
        options = SIZES | {"seed": seed, "out": out}
        result = deepal.stream("mlp", data, rule=rule, budget=len(data.train), **options)
    windows = np.array(list(result.labels)) // WINDOW
    return np.bincount(windows, minlength=len(data.train) // WINDOW) / WINDOW


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, default=Path("data/fashion_mnist"))
    parser.add_argument("--plot", type=Path, default=Path("docs/images/stream.png"))
    arguments = parser.parse_args()
    data = load_named("fashion_mnist", arguments.fashion)
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)

    rules = dict.fromkeys(["random", *presets.names("rule")])
    curves = {rule: np.array([curve(data, rule, seed) for seed in SEEDS]) for rule in rules}
    print_paired("Accuracy at 1,000 labels", {rule: c[:, -1] for rule, c in curves.items()})
    colours = {rule: f"C{n}" for n, rule in enumerate(rules)} | {"random": "black"}
    for rule, found in curves.items():
        left.plot(range(100, 1001, 100), found.mean(0), color=colours[rule], label=rule)
    left.set(xlabel="labels", ylabel="test accuracy", title="A shuffled stream, mean of 5 seeds")

    for rule in ("adaptive", "threshold"):
        found = np.array([rates(drifting(data, seed), rule, seed) for seed in SEEDS])
        print(f"Under drift, {rule} buys {found.min():.2%} to {found.max():.2%} of each window.")
        edges = WINDOW * np.arange(found.shape[1] + 1)
        for seed, row in enumerate(found):
            label = None if seed else rule
            right.stairs(row, edges, baseline=None, color=colours[rule], label=label)
    right.axhspan(0.9 * RATE, 1.1 * RATE, color="0.9", label="the rate ± 10%", zorder=0)
    right.set(xlabel="arrivals", ylabel="share bought", title="A drifting stream, 5 seeds", ylim=0)
    for axes in (left, right):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
