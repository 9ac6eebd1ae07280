"""Several labels an image: mean average precision of the defaults, of margin and of random picks.

`coffee` is real. `groceries` gets a class for each of ten words in its products' names.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import deepal
from benchmarks.timing import describe_machine

WORDS = "Milk Juice Apple Yoghurt Alpro Arla Pepper Vanilla Orange Oat".split()  # noqa: SIM905
STRATEGIES = ("typical_herding", "margin", "random")
BUDGETS = (20, 40, 60, 100, 140, 200)


def load(folder: Path, name: str, encoder: str, validation: bool, seed: int) -> tuple[tuple, list]:
    """validation: measure on a random quarter of the training data, which leaves the pool."""
    saved = np.load(folder / "photos" / f"{name}.npz")
    x, x_test = saved[f"{encoder}_train"], saved[f"{encoder}_test"]
    y, y_test, classes = saved["y_train"], saved["y_test"], saved["classes"].tolist()
    if y.ndim == 1:
        has = np.array([[word in product for word in WORDS] for product in classes])
        y, y_test, classes = has[y], has[y_test], WORDS
    if not validation:
        return (x, y, x_test, y_test), classes
    pool, held = np.split(np.random.default_rng(seed).permutation(len(x)), [len(x) * 3 // 4])
    return (x[pool], y[pool], x[held], y[held]), classes


def rounds(options: argparse.Namespace, name: str, encoder: str, strategy: str, seed: int) -> list:
    data, classes = load(options.data, name, encoder, options.validation, seed)
    settings = {"data.multilabel": True, "data.encoder": encoder}
    with TemporaryDirectory() as out:
        given = {"classes": classes, "seed": seed, "settings": settings, "out": out}
        history = deepal.run("linear", data, strategy=strategy, verbose=False, **given).history
    by_labels = {row["labels"]: row for row in history}
    last = [history[-1][column] for column in ("f1", "accuracy", "ece")]
    return [by_labels[budget]["mean_ap"] for budget in BUDGETS] + last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds photos/<set>.npz")
    parser.add_argument("--validation", action="store_true", help="leave the test sets alone")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--sets", nargs="+", default=["coffee", "groceries"])
    parser.add_argument("--encoders", nargs="+", default=["siglip2", "dinov2"])
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES)
    options = parser.parse_args()
    print(describe_machine())
    print("set", "encoder", "strategy", *BUDGETS, "F1", "right", "ECE", "± at 200", sep=" | ")
    for name in options.sets:
        for encoder in options.encoders:
            for strategy in options.strategies:
                seeds = range(options.seeds)
                found = np.array([rounds(options, name, encoder, strategy, s) for s in seeds])
                error = found[:, len(BUDGETS) - 1].std(ddof=1) / len(found) ** 0.5
                cells = (f"{mean:.3f}" for mean in (*found.mean(0), error))
                print(name, encoder, strategy, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
