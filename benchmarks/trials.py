"""Real runs on the cases, side by side, with their results kept so that a benchmark resumes."""

import argparse
import json
import tempfile
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.cases import Case, Cases
from benchmarks.timing import write_json
from deepal.api.options import compose
from deepal.data import ArraySource, Data
from deepal.inference.predictions import predict
from deepal.store.tables import write_csv

DEFAULT, LAST, PLAIN = "defaults", "the last layer", "random, plain training"
PEER = "scikit-activeml "


class Trial(NamedTuple):
    """entrant: DEFAULT, LAST, PLAIN, a strategy of ours, or PEER and one of theirs.

    rare: a class to thin to `share` of the pool. `search` starts from one example of it.
    """

    case: str
    entrant: str
    seed: int = 0
    budget: int = 100
    batch: int = 20
    rare: str | None = None
    share: float = 0

    def made(self, cases: Cases) -> tuple[Case, list[int]]:
        """The case, and the items that are labelled from the start."""
        case, rng = cases.make(self.case, self.seed), np.random.default_rng(self.seed)
        if self.rare is None:
            return case, []
        case = case.thinned(rare := case.classes.index(self.rare), self.share, rng)
        example = int(rng.choice(np.flatnonzero(case.y == rare)))
        return case, [example] if self.entrant == "search" else []


def rounds(cases: Cases, trial: Trial) -> list[dict[str, float]]:
    """Each round's labels, accuracy and wait. For a rare class, also its finds and its recall."""
    torch.set_num_threads(1)
    case, examples = trial.made(cases)
    rare = case.classes.index(trial.rare) if trial.rare else None
    pool, test = (_source(x, case) for x in (case.x, case.x_test))
    data = Data(pool, case.classes, case.y, test, case.y_test, layers=case.layers)
    strategy, settings = _entrant(trial, case)
    sizes = {"budget": trial.budget, "batch": trial.batch, "initial": trial.batch}
    options: Any = {"settings": settings, "seed": trial.seed, "device": "cpu"} | sizes
    rows = []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        if examples:
            settings["data.labels"] = sheet = Path(scratch, "examples.csv")
            write_csv(sheet, ("key", "label"), [(id, trial.rare) for id in examples])
        builder = compose("linear", data, "run", strategy, options)
        loop = held.enter_context(builder.open(Path(scratch, "run")))

        def measure() -> None:
            last = loop.store.history[-1]
            row = {name: last.get(name) for name in ("labels", "accuracy", "ece", "trust_names")}
            rows.append(row | {"wait_s": last["select_s"] + last["train_s"]})
            if rare is not None:
                judge, ids = loop.evaluator, np.flatnonzero(case.y_test == rare)
                guesses, _ = predict(judge.network, judge.test, ids, judge.chunker)
                found = [*loop.store.log.labels.values()].count(trial.rare)
                rows[-1] |= {
                    "found": found / np.sum(case.y == rare),
                    "recall": np.mean(guesses == rare),
                }

        loop.run(after_round=measure)
    return rows


class Results:
    """Runs those of `trials` that the folder `options.out` does not hold yet."""

    def __init__(self, options: argparse.Namespace, cases: Cases, trials: Iterable[Trial]) -> None:
        self.seeds = options.seeds
        file = options.out / ("validation.json" if cases.validation else "test.json")
        self.done = json.loads(file.read_text()) if file.exists() else {}
        each = (t._replace(seed=seed) for t in trials for seed in range(options.seeds))
        waiting = [trial for trial in dict.fromkeys(each) if str(trial) not in self.done]
        with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
            for trial, rows in zip(waiting, pool.map(partial(rounds, cases), waiting), strict=True):
                self.done[str(trial)] = rows
                write_json(file, self.done)

    def of(self, trial: Trial, column: str = "accuracy") -> np.ndarray:
        """[seeds, rounds]."""
        runs = (self.done[str(trial._replace(seed=seed))] for seed in range(self.seeds))
        return np.array([[row[column] for row in rows] for rows in runs], float)


def _source(x: np.ndarray, case: Case) -> ArraySource:
    if not case.layers:
        return ArraySource(x)
    source = ArraySource(x[:, : case.layers["output"]].copy())
    source.inner = x[:, case.layers["output"] :]
    return source


def _entrant(trial: Trial, case: Case) -> tuple[Any, dict[str, Any]]:
    settings = {"data.encoder": case.encoder, "zero_shot": case.zero_shot}
    if trial.entrant == PLAIN:
        return "random", {"semi_supervised": False}
    if trial.entrant == LAST:
        return None, settings | {"model.layers": "last"}
    if trial.entrant.startswith(PEER):
        from benchmarks.peers import Skactiveml

        return Skactiveml(trial.entrant.removeprefix(PEER)), settings
    settings |= {"strategy.target": trial.rare} if trial.entrant == "search" else {}
    return None if trial.entrant == DEFAULT else trial.entrant, settings
