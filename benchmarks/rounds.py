"""What a round costs at the defaults as the pool and the labels grow, and how good a very large
first batch is. Every figure comes from real runs on Fashion-MNIST's principal components.

A round is all that lies between two queries: logging the answers, training, testing, selecting.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import deepal
from benchmarks.timing import describe_machine, seconds, write_json
from deepal.api.compose import compose
from deepal.data import load_named
from deepal.geometry import nearest
from deepal.store import RunFolder
from deepal.store.tables import write_csv

COMPONENTS, BATCH = 128, 20
SHEETS = 10  # The labels that a timed run starts with lie in this many sheets.
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sizes:
    """The larger of each pair that is compared. The smaller is a tenth of it."""

    items: int
    labels: int
    rounds: int
    seeds: int


FULL, QUICK = Sizes(60_000, 50_000, rounds=3, seeds=3), Sizes(6000, 5000, rounds=1, seeds=1)


def principal_components(folder: Path, items: int) -> Arrays:
    data = load_named("fashion_mnist", folder)
    train = data.train.fetch(np.arange(items)).flatten(1) / 255
    test = data.test.fetch(np.arange(len(data.test))).flatten(1) / 255
    centre = train.mean(0)
    axes = torch.linalg.eigh((train - centre).T @ (train - centre)).eigenvectors[:, -COMPONENTS:]
    return {
        "x_train": ((train - centre) @ axes).numpy(),
        "y_train": np.asarray(data.truth)[:items],
        "x_test": ((test - centre) @ axes).numpy(),
        "y_test": np.asarray(data.test_truth),
    }


def later_round(path: Path, out: Path, rounds: int) -> float:
    """The median time of `rounds` rounds, after one that loads the libraries and the graph."""
    options: Any = {"budget": BATCH * (rounds + 1), "device": "cpu"}
    ends: list[float] = []
    with compose("auto", path, "run", None, options).open(out) as loop:
        loop.run(after_round=lambda: ends.append(time.perf_counter()))
    return float(np.median(np.diff(ends)))


def command(path: Path, out: Path) -> float:
    """The time of `deepal run` in a process of its own, for a person who fills in sheets."""
    line = [sys.executable, "-m", "deepal", "run", "data=arrays", f"data.path={path}", f"out={out}"]
    line += ["labeler=files", "device=cpu", "loop.budget=60000", "accept_changes=true"]
    return seconds(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))


def fill_in(out: Path, truth: np.ndarray) -> None:
    run = RunFolder(out)
    rows = ((id, run.classes[truth[id]]) for id in run.asked(run.round))
    write_csv(run.round_folder(run.round) / "query.csv", ("id", "label"), rows)


def labelled_run(path: Path, out: Path, truth: np.ndarray, labels: int) -> None:
    """A run with that many random labels in its sheets, made with next to no training."""
    size = labels // SHEETS
    settings = {"semi_supervised": False, "train.steps": 1}
    options: Any = {"initial": size, "batch": size, "budget": labels, "settings": settings}
    with compose("auto", path, "run", "random", options | {"labeler": "files"}).open(out) as loop:
        while not loop.run():
            fill_in(out, truth)


def sheet_rounds(path: Path, out: Path, truth: np.ndarray) -> dict[str, float]:
    """The time of a round whose answers come in a sheet: in a running process, and in a new one."""
    options: Any = {"labeler": "files", "budget": 60_000, "accept_changes": True, "device": "cpu"}
    with compose("auto", path, "run", None, options).open(out) as loop:
        loop.run()
        fill_in(out, truth)
        running = seconds(loop.run)
    fill_in(out, truth)
    before = RunFolder(out).round
    fresh = command(path, out)
    assert RunFolder(out).round == before + 1
    return {"running": running, "fresh": fresh}


def first_batch(path: Path, out: Path, strategy: str | None, k: int, seed: int) -> list[float]:
    """The mean distance from an item to the batch, the test accuracy, and the time to select."""
    options: Any = {"initial": k, "budget": k, "seed": seed, "device": "cpu", "verbose": False}
    result = deepal.run("auto", path, strategy=strategy, out=out, **options)
    shutil.rmtree(out)
    items, (row,) = torch.from_numpy(np.load(path)["x_train"]), result.history
    distance = nearest(items, items[list(result.labels)])[0].sqrt().mean().item()
    return [distance, 100 * row["accuracy"], row["select_s"]]


def compare(title: str, times: dict[int, float]) -> dict[int, float]:
    (few, short), (many, long) = times.items()
    print(
        f"{title}, {few:,} → {many:,}: {short:.2f} s → {long:.2f} s, {long / short:.2f}×",
        flush=True,
    )
    return times


def measure(arrays: Arrays, sizes: Sizes, scratch: Path) -> dict[str, Any]:
    paths, truth = {}, arrays["y_train"]
    for items in (sizes.items // 10, sizes.items):
        paths[items] = scratch / f"{items}.npz"
        np.savez(paths[items], **arrays | {n: arrays[n][:items] for n in ("x_train", "y_train")})
    times = {
        n: later_round(path, scratch / f"items-{n}", sizes.rounds) for n, path in paths.items()
    }
    results: dict[str, Any] = {"items": compare("a later round, by items", times)}

    path, by_labels = paths[sizes.items], {}
    for labels in (sizes.labels // 10, sizes.labels):
        out = scratch / f"labels-{labels}"
        labelled_run(path, out, truth, labels)
        by_labels[labels] = sheet_rounds(path, out, truth)
    for process in ("running", "fresh"):
        times = {labels: found[process] for labels, found in by_labels.items()}
        results[f"labels, {process}"] = compare(f"a round in a {process} process, by labels", times)

    k = sizes.items // 10
    print(f"a first batch of {k:,} among {sizes.items:,}, for each seed:")
    for name, strategy in {"default": None, "random": "random"}.items():
        found = [first_batch(path, scratch / "first", strategy, k, s) for s in range(sizes.seeds)]
        columns = dict(zip(("distance", "accuracy", "select_s"), np.transpose(found), strict=True))
        results[f"first batch, {name}"] = {key: v.tolist() for key, v in columns.items()}
        print(f"  {name:<8}", *(f"{key} {v.round(2)}" for key, v in columns.items()), flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fashion", type=Path, default=Path("data/fashion_mnist"), help="the folder of idx files"
    )
    parser.add_argument("--quick", action="store_true", help="a tenth of each size, once")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    sizes, machine = QUICK if arguments.quick else FULL, describe_machine()
    print(machine)
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(
            principal_components(arguments.fashion, sizes.items), sizes, Path(scratch)
        )
    if arguments.json:
        write_json(arguments.json, {"machine": machine} | results)


if __name__ == "__main__":
    main()
