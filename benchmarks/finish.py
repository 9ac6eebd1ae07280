"""What `deepal finish` buys on real data, against an oracle that knows where to cut its ranking.

Every count includes the training labels.
"""

import argparse
import csv
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import deepal
from benchmarks import finish_simulated
from benchmarks.timing import describe_machine
from deepal.data import load_named
from deepal.selection.finish.ranking import RANKING
from deepal.store import RunFolder
from deepal.store.checkpoints import load_weights

REDRAWS = 200


def finished(run: Path, truth: np.ndarray, error: float, redraws: int = 0) -> list[float]:
    """Bought, an oracle's count, the true error, and the mean bought over further samples."""
    with TemporaryDirectory() as scratch:
        copy, before = shutil.copytree(run, Path(scratch, "run")), RunFolder(run)
        labels = deepal.finish(copy, error=error, out=Path(scratch, "out"), verbose=False)
        said = [row["label"] for row in csv.DictReader(labels.open(encoding="utf-8"))]
        ranking = {name: x.numpy() for name, x in load_weights(copy / RANKING)[0].items()}
        bought, trained = len(RunFolder(copy).log.labels), len(before.log.labels)
    rest = ~np.isin(ranking["ids"], [*before.log.labels])
    wrong = (ranking["guesses"] != truth[ranking["ids"]])[rest]
    oracle = trained + finish_simulated.oracle(wrong, error * len(truth))
    found = [bought, oracle, np.mean(np.array(before.classes)[truth] != said)]
    pool = 1 - ranking["confidence"][rest], wrong, [error * len(truth) / len(wrong)]
    again = [finish_simulated.finish(*pool, np.random.default_rng(n))[0][0] for n in range(redraws)]
    return [*found, trained + np.mean(again)] if again else found


def on_photos(data: Path, work: Path) -> None:
    print("set | trained on | error | bought | by an oracle | true error")
    for name in ("groceries", "satellite"):
        saved = np.load(data / "photos" / f"{name}.npz")
        x, y, classes = saved["siglip2_train"], saved["y_train"], saved["classes"].tolist()
        np.savez(arrays := work / f"{name}.npz", x_train=x, y_train=y)
        options = {"classes": classes, "settings": {"data.encoder": "siglip2"}, "verbose": False}
        for budget in (200, 400):
            folders = (work / f"{name}-{budget}-{seed}" for seed in range(5))
            runs = [
                deepal.run("linear", arrays, budget=budget, seed=seed, out=out, **options).out
                for seed, out in enumerate(folders)
            ]
            for error in (0.02, 0.05):
                bought, oracle, true = np.mean([finished(run, y, error) for run in runs], 0)
                shares = (f"{share:.1%}" for share in (bought / len(y), oracle / len(y), true))
                print(name, budget, f"{error:.0%}", *shares, sep=" | ", flush=True)


def on_fashion(folder: Path, work: Path) -> None:
    print("trained on | test accuracy | bought | by an oracle | true error | mean of redraws")
    truth, live = load_named("fashion_mnist", folder).truth, work / "fashion"
    options = {"strategy": "margin", "initial": 2000, "batch": 2000, "verbose": False}
    options["settings"] = {"data.path": folder}
    for budget in (8000, 10_000, 12_000, 14_000):
        if not (run := work / f"fashion-{budget}").exists():
            deepal.run("cnn", "fashion_mnist", budget=budget, out=live, **options)
            shutil.copytree(live, run)
        bought, oracle, true, mean = finished(run, truth, 0.03, REDRAWS)
        accuracy = RunFolder(run).figures["accuracy"]
        counts = (f"{count:,.0f} ({count / oracle:.2f})" for count in (bought, oracle, mean))
        row = f"{accuracy:.1%}", next(counts), next(counts), f"{true:.1%}", next(counts)
        print(budget, *row, sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="keeps the trained runs")
    parser.add_argument("--photos", type=Path, help="holds photos/<set>.npz")
    parser.add_argument("--fashion", type=Path, help="holds Fashion-MNIST's files")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    print(describe_machine())
    if options.photos:
        on_photos(options.photos, options.work)
    if options.fashion:
        on_fashion(options.fashion, options.work)


if __name__ == "__main__":
    main()
