"""What a round costs at the defaults as the pool and the labels grow, and how good a very large
first batch is. Every figure comes from real runs on Fashion-MNIST's principal components.

A round is all that lies between two queries: logging the answers, training, testing, selecting.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import deepal
from benchmarks.timing import describe_machine, interval, write_json
from deepal.api.options import compose
from deepal.data import load_named
from deepal.inference.geometry import nearest
from deepal.store import RunFolder
from deepal.store.tables import write_csv

COMPONENTS = 128
PARTS = ["items", "labels", "batch"]
FIRST_BATCH = ("distance", "accuracy", "select_s")
SHEETS = 10  # The labels that a timed run starts with lie in this many sheets.
Arrays = dict[str, np.ndarray]
Clock = Callable[[], float]


@dataclass(frozen=True)
class Sizes:
    """The larger of each pair that is compared. The smaller is a tenth of it."""

    items: int
    labels: int
    rounds: int
    seeds: int


FULL, QUICK = Sizes(60_000, 50_000, rounds=3, seeds=8), Sizes(6000, 5000, rounds=1, seeds=2)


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


def cpu_time() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def timed(work: Callable[[], object], clock: Clock) -> float:
    start = clock()
    work()
    return clock() - start


def command(path: Path, out: Path, budget: int) -> None:
    """One round of `deepal run` in a process of its own, as when a person fills in sheets."""
    line = [sys.executable, "-m", "deepal", "run", "data=arrays", f"data.path={path}", f"out={out}"]
    line += ["labeler=files", "device=cpu", f"loop.budget={budget}", "accept_changes=true"]
    before = RunFolder(out).round
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    assert RunFolder(out).round == before + 1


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


def later_rounds(
    path: Path, out: Path, truth: np.ndarray, rounds: int, clock: Clock
) -> dict[str, float]:
    """The median time of a round: in a process that has done one before, and in a new one."""

    def answered(work: Callable[[], object]) -> float:
        fill_in(out, truth)
        return timed(work, clock)

    budget = len(np.load(path)["y_train"])
    options: Any = {"labeler": "files", "budget": budget, "accept_changes": True, "device": "cpu"}
    with compose("auto", path, "run", None, options).open(out) as loop:
        loop.run()
        running = [answered(loop.run) for _ in range(rounds + 1)][1:]
    new = [answered(lambda: command(path, out, budget)) for _ in range(rounds)]
    return {"running": float(np.median(running)), "new": float(np.median(new))}


def first_batch(path: Path, out: Path, strategy: str | None, k: int, seed: int) -> list[float]:
    """The mean distance from an item to the batch, the test accuracy, and the time to select."""
    options: Any = {"initial": k, "budget": k, "seed": seed, "device": "cpu", "verbose": False}
    result = deepal.run("auto", path, strategy=strategy, out=out, **options)
    shutil.rmtree(out)
    items, (row,) = torch.from_numpy(np.load(path)["x_train"]), result.history
    distance = nearest(items, items[list(result.labels)])[0].sqrt().mean().item()
    return [distance, 100 * row["accuracy"], row["select_s"]]


def first_batches(arrays: Arrays, sizes: Sizes, scratch: Path) -> dict[str, Any]:
    """Each seed splits the images anew. On one pool, the default would pick one batch for all."""
    x, y = (np.concatenate([arrays[f"{n}_train"], arrays[f"{n}_test"]]) for n in "xy")
    k, path = sizes.items // 10, scratch / "split.npz"
    found: dict[str, list[list[float]]] = {"default": [], "random": []}
    for seed in range(sizes.seeds):
        pool, test = np.split(np.random.default_rng(seed).permutation(len(x)), [sizes.items])
        np.savez(path, x_train=x[pool], y_train=y[pool], x_test=x[test], y_test=y[test])
        for name, strategy in {"default": None, "random": "random"}.items():
            found[name].append(first_batch(path, scratch / "first", strategy, k, seed))
    print(f"a first batch of {k:,} among {sizes.items:,}, as a mean of {sizes.seeds} splits:")
    for name, rows in found.items():
        means = zip(FIRST_BATCH, np.mean(rows, 0), strict=True)
        print(f"  {name:<8}", *(f"{key} {mean:.2f}" for key, mean in means))
    print("  gain in accuracy:", interval(np.subtract(found["default"], found["random"])[:, 1]))
    return {"columns": FIRST_BATCH} | found


def compare(what: str, times: dict[int, dict[str, float]]) -> dict[int, dict[str, float]]:
    (few, short), (many, long) = times.items()
    print(f"a round, {few:,} → {many:,} {what}:")
    for process in short:
        a, b = short[process], long[process]
        print(f"  in a {process} process: {a:.2f} s → {b:.2f} s, {b / a:.2f}×", flush=True)
    return times


def measure(
    arrays: Arrays, sizes: Sizes, parts: list[str], clock: Clock, scratch: Path
) -> dict[str, Any]:
    paths, truth = {}, arrays["y_train"]
    for items in (sizes.items // 10, sizes.items):
        paths[items] = scratch / f"{items}.npz"
        np.savez(paths[items], **arrays | {n: arrays[n][:items] for n in ("x_train", "y_train")})
    whole, results = paths[sizes.items], dict[str, Any]()
    if "items" in parts:
        times = {
            items: later_rounds(path, scratch / f"items-{items}", truth, sizes.rounds, clock)
            for items, path in paths.items()
        }
        results["items"] = compare("items", times)
    if "labels" in parts:
        times = {}
        for labels in (sizes.labels // 10, sizes.labels):
            out = scratch / f"labels-{labels}"
            labelled_run(whole, out, truth, labels)
            times[labels] = later_rounds(whole, out, truth, sizes.rounds, clock)
        results["labels"] = compare("labels", times)
    if "batch" in parts:
        results["batch"] = first_batches(arrays, sizes, scratch)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--fashion", type=Path, default=Path("data/fashion_mnist"), help="the folder of idx files"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--quick", action="store_true", help="a tenth of each size")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for rounds on a busy machine, with one thread"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if arguments.cpu_time:  # Threads that wait for each other would count their spinning.
        os.environ["OMP_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
    sizes, machine = QUICK if arguments.quick else FULL, describe_machine()
    clock = cpu_time if arguments.cpu_time else time.perf_counter
    print(machine)
    arrays = principal_components(arguments.fashion, sizes.items)
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(arrays, sizes, arguments.only, clock, Path(scratch))
    if arguments.json:
        write_json(arguments.json, {"machine": machine, "cpu_time": arguments.cpu_time} | results)


if __name__ == "__main__":
    main()
