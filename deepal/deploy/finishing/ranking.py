"""The model's label for every item, fixed on disk before any sample is drawn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from deepal.evaluation.evaluator import Evaluator
from deepal.inference.predictions import predict
from deepal.inference.task import overall, task_for
from deepal.records import Ids
from deepal.store.checkpoints import load_weights, save_weights
from deepal.store.writer import Store

RANKING = "finish.safetensors"


@dataclass
class Ranking:
    """ids, guesses, confidence: by rank, the most doubtful first.

    classes: the names that the guesses stand for today.
    first_sample: the number of the run's first sample that is about these guesses.
    """

    ids: Ids
    guesses: Ids
    confidence: np.ndarray
    classes: list[str]
    first_sample: int

    @classmethod
    def of(cls, store: Store, model: Evaluator) -> Self:
        """The one on disk, unless the pool, the classes or a later training have outdated it."""
        if (kept := cls._read(store)) is None:
            _write(store, model)
        ranking = kept or cls._read(store)
        assert ranking
        return ranking

    @cached_property
    def ranks(self) -> Ids:
        """Of each id."""
        ranks = np.empty_like(self.ids)
        ranks[self.ids] = np.arange(len(self.ids))
        return ranks

    @cached_property
    def doubts(self) -> np.ndarray:
        return 1 - self.confidence

    def labels(self, ranks: Ids) -> list[str]:
        return task_for(self.guesses.ndim > 1).decode(self.guesses[ranks], self.classes)

    @classmethod
    def _read(cls, store: Store) -> Self | None:
        tensors, notes = load_weights(store.root / RANKING)
        if notes.get("of") != _subject(store):
            return None
        since = int(notes["changes"])
        names = [store.class_list.after(name, since) for name in notes["classes"].split("\0")]
        lacks_class = store.class_list.multilabel and set(store.classes) != set(names)
        if None in names or lacks_class:
            return None
        ids, guesses, confidence = (tensors[n].numpy() for n in ("ids", "guesses", "confidence"))
        return cls(ids, guesses, confidence, [*map(str, names)], int(notes["first_sample"]))


def _write(store: Store, model: Evaluator) -> None:
    everything = np.arange(store.items)
    guesses, confidence = predict(model.network, model.source, everything, model.chunker)
    failed = np.flatnonzero(model.source.failed(everything)).tolist()
    if damaged := [id for id in failed if id not in store.left_out]:
        store.leave_out(damaged)
    confidence = overall(confidence)
    for copy, original in store.originals.items():
        guesses[copy], confidence[copy] = guesses[original], confidence[original]
    ids = np.argsort(confidence, kind="stable")
    guesses = guesses.astype(np.int8 if guesses.ndim > 1 else np.int32)
    columns = {"ids": ids, "guesses": guesses[ids], "confidence": confidence[ids]}
    save_weights(
        store.root / RANKING,
        {name: torch.from_numpy(column) for name, column in columns.items()},
        of=_subject(store),
        classes="\0".join(model.classes),
        changes=str(len(store.class_list.changes)),
        first_sample=str(len(store.samples)),
    )


def _subject(store: Store) -> str:
    pool = store.manifest["fingerprint"]["pool"]
    return f"{store.manifest['finish']['since']} {store.items} {pool}"
