"""The defaults on real image sets, beside the trunk's last layer alone and beside random labels.

scripts/bench specialist PHOTOS [--size PIXELS] [--validation]

PHOTOS holds a folder for each set, with train/ and test/. Its features are kept in the cache.
--validation measures on a third of the pool's groups, which leave the pool, and never reads the
test labels. Choose defaults with that.
"""

import argparse
import json
import zlib
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import stats

import deepal
from deepal.data import Data, load_folder, load_table

MEASURES = {"tiles": "balanced_accuracy", "coffee": "mean_ap"}  # Otherwise, the accuracy.
COMPARED = range(40, 201)  # The other arms go only so far.
ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "last": {"settings": {"model.layers": "last"}},
    "upright": {"settings": {"data.augment": False}},
    "random": {"strategy": "random"},
    "grouped": {"settings": {"data.group": None}},  # The others know no groups, as of a folder.
}


def loaded(photos: Path) -> Data:
    if (table := photos / "labels.csv").exists():  # Only a set with several labels an image has it.
        return load_table(table, image_column="key", multilabel=True)
    if (table := photos / "table.csv").exists():  # It names the groups.
        return load_table(table)
    return load_folder(photos)


def validation_split(data: Data, seed: int) -> Data:
    name = data.groups.name if data.groups else data.train.key
    sums = np.array([zlib.crc32(name(id).encode()) for id in range(len(data.train))])
    is_held = sums % 3 == seed % 3
    held = data.take(np.flatnonzero(is_held))
    test = {"test": held.train, "test_truth": held.truth, "test_groups": held.groups}
    return replace(data.take(np.flatnonzero(~is_held)), **test)


def curve(data: Data, arm: str, seed: int, budget: int, size: int | None) -> dict[int, Any]:
    options = ARMS[arm] | {"budget": budget, "seed": seed, "verbose": False}
    several = any("|" in name for name in data.classes)
    given = {"data.multilabel": several, "data.size": size, "data.group": False}
    options["settings"] = given | options.get("settings", {})
    with TemporaryDirectory() as out:
        history = deepal.run("siglip2", data, out=out, **options).history
    return {row["labels"]: row for row in history}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--size", type=int, help="as data.size")
    parser.add_argument(
        "--sets", nargs="+", default=["redcells", "tiles", "satellite", "groceries", "coffee"]
    )
    parser.add_argument("--arms", nargs="+", default=[*ARMS], choices=ARMS)
    parser.add_argument("--labels", nargs="+", type=int, default=[40, 100, 200, 400])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    for name in options.sets:
        whole, measure = loaded(options.photos / name), MEASURES.get(name)
        areas = {}
        for arm in options.arms:
            curves, is_first = [], arm == options.arms[0]
            labels = [n for n in sorted(options.labels) if is_first or n <= COMPARED[-1]]
            for seed in range(options.seeds):
                data = validation_split(whole, seed) if options.validation else whole
                curves.append(curve(data, arm, seed, labels[-1], options.size))
            scores = [{n: 100 * row[measure or "accuracy"] for n, row in c.items()} for c in curves]
            areas[arm] = np.array([np.mean([s[n] for n in s if n in COMPARED]) for s in scores])
            found = {n: round(float(np.mean([s[n] for s in scores])), 1) for n in labels}
            seconds = [
                row["train_s"] + row["select_s"] for c in curves for row in [*c.values()][1:]
            ]
            lead = areas[options.arms[0]] - areas[arm]
            margin = stats.t.ppf(0.975, len(lead) - 1) * stats.sem(lead)
            said = (
                f"{options.arms[0]} leads by {lead.mean():.1f} ± {margin:.1f} over 40 to 200 labels"
            )
            said = f"a round takes {np.median(seconds):.1f} s" if is_first else said
            print(name, arm, json.dumps(found), said, flush=True)


if __name__ == "__main__":
    main()
