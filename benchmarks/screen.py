"""Screens the strategies on fixed features, with paired seeds, beside scikit-activeml's.

Every entrant trains the same linear model at deepal's defaults. Each model is measured on a
validation split of the training data, which is what defaults are chosen on, and on the test set.
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks import datasets
from benchmarks.timing import interval, write_json
from deepal.api.options import compose
from deepal.config import presets
from deepal.training import Fitter

PEERS = ("margin", "badge", "typiclust", "drop_query", "max_herding")
VARIANTS = {
    "vote_entropy, ensemble": ("vote_entropy", {"strategy.committee": "ensemble"}),
    "error_reduction, 0/1": ("error_reduction", {"strategy.loss": "zero_one"}),
}
PLOTTED = ("random", "margin", "badge", "k_center")
load = cache(datasets.load)


def accuracy(fitter: Fitter, split: datasets.Split) -> float:
    with torch.no_grad():
        guesses = fitter.network.logits(torch.from_numpy(split[0])).argmax(1).numpy()
    return float(np.mean(guesses == split[1]))


def curves(splits: datasets.Splits, entrant: str, seed: int, settings: dict[str, Any]) -> Any:
    """One real run. [rounds, 3]: labels, validation accuracy, test accuracy."""
    strategy: Any = entrant
    if entrant in VARIANTS:
        strategy, settings = VARIANTS[entrant][0], settings | VARIANTS[entrant][1]
    elif entrant.startswith("scikit-activeml"):
        from benchmarks.peers import Skactiveml

        strategy = Skactiveml(entrant.split()[-1])
    rows = []
    builder = compose("linear", splits.pool, "run", strategy, {"settings": settings, "seed": seed})
    with tempfile.TemporaryDirectory() as out, builder.open(Path(out)) as loop:

        def measure() -> None:
            last, fitter = loop.store.history[-1], loop.trainer.fitter
            found = [accuracy(fitter, split) for split in (splits.validation, splits.test)]
            rows.append([last["labels"], *found])

        loop.run(after_round=measure)
    return rows


def job(arguments: argparse.Namespace, task: tuple[str, str, int]) -> Any:
    torch.set_num_threads(1)
    name, entrant, seed = task
    sizes = {"loop.initial": arguments.batch, "loop.batch": arguments.batch}
    settings = sizes | {"loop.budget": arguments.budget, "device": "cpu"}
    return curves(load(name, arguments.fashion, arguments.cifar), entrant, seed, settings)


def report(results: dict[str, dict[str, Any]]) -> None:
    """Areas under the curves, as mean accuracy in percent. ± is a paired 95% interval."""
    names, default = list(results), presets.default_name("strategy")
    area = {  # [seeds, 2]: on the validation split and on the test set
        name: {entrant: 100 * np.array(runs)[:, :, 1:3].mean(1) for entrant, runs in by.items()}
        for name, by in results.items()
    }
    overall = {e: np.mean([area[name][e][:, 0] for name in names]) for e in area[names[0]]}
    print(f"| strategy | validation | {' | '.join(names)} |")
    print("| --- " * (len(names) + 2) + "|")
    for entrant in sorted(overall, key=lambda entrant: -overall[entrant]):
        gains = [area[name][entrant][:, 1] - area[name]["random"][:, 1] for name in names]
        cells = [interval(gain) for gain in gains]
        if entrant == "random":
            cells = [f"{area[name][entrant][:, 1].mean():.1f}" for name in names]
        print(f"| {entrant} | {overall[entrant]:.1f} | {' | '.join(cells)} |")
    for name, by in area.items():
        if peers := [entrant for entrant in by if entrant.startswith("scikit-activeml")]:
            best = max(peers, key=lambda entrant: by[entrant][:, 1].mean())
            print(
                f"{name}: {default} against {best}: {interval(by[default][:, 1] - by[best][:, 1])}"
            )


def plot(results: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(3.2 * len(results), 3.2), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (name, by) in zip(panels, results.items(), strict=True):
        for entrant in dict.fromkeys((presets.default_name("strategy"), *PLOTTED)):
            if entrant in by:
                runs = np.array(by[entrant])
                labels, tested = runs[0, :, 0], 100 * runs[:, :, 2]
                axes.plot(labels, tested.mean(0), marker="o", markersize=3, label=entrant)
                axes.fill_between(labels, tested.min(0), tested.max(0), alpha=0.12, linewidth=0)
        axes.set(title=name, xlabel="labels")
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test accuracy, %")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_arguments(parser)
    parser.add_argument("--quick", action="store_true", help="the digits, 2 seeds, 3 rounds")
    parser.add_argument("--strategies", nargs="+", help="random and the default always run")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--batch", type=int, default=30)
    parser.add_argument("--budget", type=int, default=150)
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--out", type=Path, default=Path("runs/screen"), help="it resumes from here"
    )
    arguments = parser.parse_args()
    names = datasets.NAMES
    if arguments.quick:
        names, arguments.seeds, arguments.budget = names[:1], 2, 3 * arguments.batch
    everyone = [*presets.names("strategy"), *VARIANTS, *(f"scikit-activeml {p}" for p in PEERS)]
    always = ["random", presets.default_name("strategy")]
    entrants = list(dict.fromkeys(always + (arguments.strategies or everyone)))

    saved = arguments.out / f"curves-{arguments.batch}-{arguments.budget}.json"
    done = json.loads(saved.read_text()) if saved.exists() else {}
    tasks = [(n, e, seed) for e in entrants for n in names for seed in range(arguments.seeds)]
    waiting = [task for task in tasks if str(task) not in done]
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for task, rows in zip(waiting, pool.map(partial(job, arguments), waiting), strict=True):
            done[str(task)] = rows
            write_json(saved, done)
    results = {
        name: {e: [done[str((name, e, seed))] for seed in range(arguments.seeds)] for e in entrants}
        for name in names
    }
    report(results)
    plot(results, arguments.out / "strategies.png")


if __name__ == "__main__":
    main()
