"""The labels that most deserve a second look."""

from dataclasses import dataclass

import numpy as np
import torch

from deepal.inference.chunks import Chunker
from deepal.learners.round_trainer import RoundTrainer
from deepal.runtime.seeds import derive

FOLDS = 5


@dataclass(frozen=True)
class Doubt:
    """probability: that of the `current` label, under a model that never saw the item."""

    id: int
    key: str
    current: str
    probability: float
    guess: str


def label_errors(trainer: RoundTrainer, count: int) -> list[Doubt]:
    """Return the least probable labels. Cross-validates, as a model fits its own labels."""
    examples, store, source = trainer.filled_examples(), trainer.store, trainer.learner.source
    if len(examples) < 2:
        return []
    trainer.weigh_layers()
    task, rng = trainer.learner.task, derive(trainer.seed, store.round, "doubts")
    fold = np.empty(len(examples), np.int64)
    found: list[Doubt] = []
    # The folds are stratified, so that a rare class is never held out all at once.
    kinds = np.unique(examples.labels, axis=0, return_inverse=True)[1].ravel()
    fold[np.lexsort((rng.random(len(examples)), kinds))] = np.arange(len(examples)) % FOLDS
    for held in (fold == number for number in np.unique(fold)):
        network, ids = trainer.train_without(held, rng), examples.ids[held]
        size, labels = network.anatomy.item_bytes, examples.labels[held]
        chunks = Chunker(network).map(network.logits, source, ids, size)
        logits = torch.cat([chunk.cpu() for _, chunk in chunks])
        chances = task.loss(logits, torch.from_numpy(labels)).neg().exp().tolist()
        guesses = task.decide(task.probabilities(logits)).numpy()
        now, other = (task.decode(targets, store.classes) for targets in (labels, guesses))
        found += map(Doubt, ids.tolist(), map(source.key, ids.tolist()), now, chances, other)
    blind = {*store.second_opinions}
    disputed = [doubt for doubt in found if doubt.guess != doubt.current and doubt.id not in blind]
    return sorted(disputed, key=lambda doubt: doubt.probability)[:count]
