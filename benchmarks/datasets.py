"""The fixed features on which strategies are compared."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deepal.data import Data, load_arrays, load_digits, load_named

NAMES = ("digits", "fashion_mnist", "cifar10", "cifar10_long_tail")
Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Splits:
    """`validation` is a quarter of the training data, and the only split that choices rest on."""

    pool: Split
    validation: Split
    test: Split


def load(name: str, fashion: Path, cifar: Path) -> Splits:
    if name == "digits":
        data = load_digits()
    else:
        data = load_named(name, fashion) if name == "fashion_mnist" else load_arrays(cifar)
    (x, y), test = _flat(data, most=6000)
    held = len(x) // 4
    pool = x[held:], y[held:]
    return Splits(long_tail(*pool) if name.endswith("tail") else pool, (x[:held], y[:held]), test)


def long_tail(x: np.ndarray, y: np.ndarray, ratio: float = 50) -> Split:
    """Classes shrink geometrically, the last to 1/`ratio` of the first. Only the pool does."""
    classes, most = y.max() + 1, np.bincount(y).min()
    sizes = np.round(most * ratio ** -np.linspace(0, 1, classes)).astype(int)
    kept = np.sort(np.concatenate([np.flatnonzero(y == c)[:n] for c, n in enumerate(sizes)]))
    return x[kept], y[kept]


def _flat(data: Data, most: int) -> tuple[Split, Split]:
    rng, splits = np.random.default_rng(0), []
    for source, truth in ((data.train, data.truth), (data.test, data.test_truth)):
        ids = rng.permutation(len(source))[:most]
        splits.append((source.fetch(ids).flatten(1).float().numpy(), np.asarray(truth)[ids]))
    return splits[0], splits[1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fashion", type=Path, default=Path("data/fashion_mnist"), help="the folder of idx files"
    )
    parser.add_argument(
        "--cifar",
        type=Path,
        default=Path("data/cifar10_dinov2.npz"),
        help="features of CIFAR-10 images, as data=arrays reads them",
    )
