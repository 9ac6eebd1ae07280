"""Features of real photos, and the hard cases that are made from them.

A case is named <set>/<encoder> or <set>/<encoder>/<twist>, as in satellite/siglip2/shuffled.
"""

import argparse
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import deepal
from deepal.data import load_arrays

SETS = ("groceries", "satellite", "cifar10")
ENCODERS = ("siglip2", "dinov2")
DISEASES = ("cercospora", "miner", "phoma", "rust")
CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
CIFAR_EACH = {"train": 150, "test": 50}


@dataclass(frozen=True)
class Case:
    """The pool, and the items that measure a model. zero_shot: as the setting.

    layers: the name and the width of each part of a row, where it has inner layers.
    """

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    classes: list[str]
    encoder: str
    zero_shot: bool | None = None
    layers: Mapping[str, int] | None = None

    def keeping(self, rows: np.ndarray) -> "Case":
        return replace(self, x=self.x[np.sort(rows)], y=self.y[np.sort(rows)])

    def thinned(self, label: int, share: float, rng: np.random.Generator) -> "Case":
        """With one class cut down to `share` of the pool."""
        others = np.flatnonzero(self.y != label)
        count = round(len(others) * share / (1 - share))
        return self.keeping(np.r_[others, rng.permutation(np.flatnonzero(self.y == label))[:count]])


@dataclass(frozen=True)
class Cases:
    """validation: measure on a quarter of the training data, which leaves the pool.

    embedded: holds what `deepal embed` wrote for each set and encoder, as in satellite-dinov2.
    """

    data: Path
    cifar: Path
    validation: bool
    embedded: Path | None = None

    @classmethod
    def of(cls, options: argparse.Namespace) -> "Cases":
        cifar = options.out / "cifar10-siglip2"
        if options.cifar and not (cifar / "x_test.npy").exists():
            _embed_cifar(options.cifar, cifar)
        return cls(options.data, cifar, options.validation, options.embedded)

    def has(self, name: str) -> bool:
        if self.embedded:
            return (self.embedded / "-".join(name.split("/")[:2])).exists()
        return not name.startswith("cifar10/siglip2") or (self.cifar / "x_test.npy").exists()

    def make(self, name: str, seed: int) -> Case:
        source, encoder, twist = (*name.split("/"), "")[:3]
        case, rng = _plain(self, source, encoder), np.random.default_rng(seed)
        classes = len(case.classes)
        if source == "coffee":
            y, y_test = (labels[:, DISEASES.index(twist)] for labels in (case.y, case.y_test))
            return replace(case, y=y, y_test=y_test, classes=[f"no {twist}", twist])
        if twist == "long tail":  # The rarest class keeps a thirtieth of its items.
            shares = rng.permutation(30 ** -np.linspace(0, 1, classes))
            members = (rng.permutation(np.flatnonzero(case.y == c)) for c in range(classes))
            kept = (m[: max(1, round(len(m) * s))] for m, s in zip(members, shares, strict=True))
            return case.keeping(np.concatenate([*kept]))
        if twist == "wrong labels":
            moved = (rng.random(len(case.y)) < 0.1) * rng.integers(1, classes, len(case.y))
            return replace(case, y=(case.y + moved) % classes)
        changes = {
            "": {},
            "meaningless": {"classes": [f"c{number}" for number in range(classes)]},
            "shuffled": {"classes": rng.permutation(case.classes).tolist()},
            "no names": {"zero_shot": False},
        }
        return replace(case, **changes[twist])


def names() -> list[str]:
    """Every case of the screen."""
    twists = ("", "/long tail", "/wrong labels")
    return [
        *(f"{s}/{encoder}{twist}" for s in SETS for encoder in ENCODERS for twist in twists),
        *(
            f"{s}/siglip2/{twist}"
            for s in SETS
            for twist in ("meaningless", "shuffled", "no names")
        ),
        *(f"coffee/{encoder}/{disease}" for encoder in ENCODERS for disease in DISEASES),
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="holds photos/<set>.npz and cifar10_dinov2.npz")
    parser.add_argument("--cifar", type=Path, help="CIFAR-10's JPEGs, to embed with SigLIP 2")
    parser.add_argument("--embedded", type=Path, help="features with inner layers, in their place")
    parser.add_argument("--validation", action="store_true", help="leave the test sets alone")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/screen"), help="it resumes from here"
    )


@cache
def _plain(cases: Cases, source: str, encoder: str) -> Case:
    keys = None
    if cases.embedded:
        data = load_arrays(cases.embedded / f"{source}-{encoder}")
        parts = (part.with_inner_layers() for part in (data.train, data.test))
        x, x_test = (part.fetch(np.arange(len(part))).numpy() for part in parts)
        case = Case(
            x, data.truth, x_test, data.test_truth, data.classes, encoder, None, data.layers
        )
        keys = [*data.train.keys] if source in ("groceries", "satellite") else None
    elif source != "cifar10":
        saved = np.load(cases.data / "photos" / f"{source}.npz")
        x, x_test = (
            np.hstack([saved[f"{part}_{split}"] for part in encoder.split("_")])
            for split in ("train", "test")
        )
        case = Case(
            x, saved["y_train"], x_test, saved["y_test"], saved["classes"].tolist(), encoder
        )
        keys = None if source == "coffee" else saved["keys_train"].tolist()
    else:
        arrays = ("x_train", "y_train", "x_test", "y_test")
        if encoder == "dinov2":
            saved = np.load(cases.data / "cifar10_dinov2.npz")
        else:
            saved = {name: np.load(cases.cifar / f"{name}.npy") for name in arrays}
        case = Case(*(saved[name] for name in arrays), CIFAR_CLASSES, encoder)
        case = case.keeping(np.random.default_rng(0).permutation(len(case.y))[:2000])
    return _held_out(case, keys) if cases.validation else case


def _held_out(case: Case, keys: list[str] | None) -> Case:
    """A quarter of each class. With keys it is the last: photos in a row are often near copies."""
    order = np.random.default_rng(0).permutation(len(case.y))
    if keys:
        order = np.array(sorted(order, key=lambda row: [*map(int, re.findall(r"\d+", keys[row]))]))
    groups = np.unique(case.y, axis=0, return_inverse=True)[1].ravel()[order]
    members = (order[groups == group] for group in range(groups.max() + 1))
    held = np.concatenate([rows[len(rows) * 3 // 4 :] for rows in members])
    measured = replace(case, x_test=case.x[held], y_test=case.y[held])
    return measured.keeping(np.setdiff1d(order, held))


def _embed_cifar(jpegs: Path, out: Path) -> None:
    with TemporaryDirectory() as few:
        for split, count in CIFAR_EACH.items():
            for name in CIFAR_CLASSES:
                (folder := Path(few, split, name)).mkdir(parents=True)
                for file in sorted((jpegs / split / name).iterdir())[:count]:
                    shutil.copy(file, folder)
        deepal.embed("siglip2", few, out=out)
