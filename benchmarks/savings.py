"""Do 100 labels at the defaults do what 500 random ones do? CIFAR-10, on DINOv2 features.

Each part of the gain is measured alone. Random picks also get a logistic regression whose
penalty is chosen on the validation split, in case our own training should suit them less.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks import datasets
from benchmarks.screen import curves
from benchmarks.timing import interval
from deepal.config import presets
from deepal.runtime.seeds import derive

FEW, MANY = 100, 500


def tuned_probe(splits: datasets.Splits, labels: int, seeds: int) -> list[float]:
    """Test accuracy for each seed, at the penalty that is best on the validation split."""
    centre = splits.pool[0].mean(0)
    pool, *held = (
        (normalize(x - centre), y) for x, y in (splits.pool, splits.validation, splits.test)
    )
    found = []
    for penalty in (0.3, 1, 3, 10, 30, 100):
        picks = [
            derive(seed, 0, "select").choice(len(pool[0]), labels, False) for seed in range(seeds)
        ]
        probes = [
            LogisticRegression(C=penalty, max_iter=300).fit(pool[0][p], pool[1][p]) for p in picks
        ]
        found.append([[probe.score(*split) for probe in probes] for split in held])
    return max(found, key=lambda scores: np.mean(scores[0]))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_arguments(parser)
    parser.add_argument("--quick", action="store_true", help="2 seeds, not 10")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    seeds, default = 2 if arguments.quick else 10, presets.default_name("strategy")
    splits = datasets.load("cifar10", arguments.fashion, arguments.cifar)
    # Nothing of ours is chosen here, so the pool is all the training data, as in a user's run.
    whole = replace(
        splits, pool=tuple(map(np.concatenate, zip(splits.pool, splits.validation, strict=True)))
    )

    def runs(
        strategy: str, semi: bool, budget: int, batch: int = 20, first: int = 20
    ) -> np.ndarray:
        settings = {"semi_supervised": semi, "loop.budget": budget, "device": "cpu"}
        settings |= {"loop.batch": batch, "loop.initial": first}
        found = np.array([curves(whole, strategy, seed, settings) for seed in range(seeds)])
        found[..., 1:3] *= 100
        return found

    ours, plain = runs(default, True, FEW), runs("random", False, MANY, batch=80)
    final = {
        f"{FEW} random labels": plain[:, 1, 2],
        f"{FEW} by {default}": runs(default, False, FEW)[:, -1, 2],
        f"{FEW} random, semi-supervised": runs("random", True, FEW, batch=80)[:, -1, 2],
        f"{FEW} at the defaults, which do both": ours[:, -1, 2],
        f"{MANY} random labels": plain[:, -1, 2],
        f"{MANY} random, tuned logistic regression": 100
        * np.array(tuned_probe(splits, MANY, seeds)),
    }
    for title, accuracies in final.items():
        print(f"| {title} | {interval(accuracies).lstrip('+')} |")
    if arguments.plot:
        figure = Figure(figsize=(6.4, 3.4), layout="constrained")
        axes = figure.add_subplot()
        for title, found in (
            ("deepal at its defaults", ours),
            ("random picks, plain training", plain),
        ):
            axes.plot(found[0, :, 0], found[:, :, 2].mean(0), marker="o", label=title)
        axes.axhline(plain[:, -1, 2].mean(), color="grey", linestyle=":", linewidth=1)
        axes.set(xlabel="labels", ylabel="test accuracy, %", title="CIFAR-10 on DINOv2 features")
        axes.legend(frameon=False, loc="lower right")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
