"""The labels that most deserve a second look."""

from dataclasses import dataclass

import numpy as np

from deepal.inference.chunks import Chunker
from deepal.runtime.seeds import derive
from deepal.training.round_trainer import RoundTrainer

FOLDS = 5


@dataclass(frozen=True)
class Doubt:
    """probability: what a model that never saw the item gives its `current` label."""

    id: int
    key: str
    current: str
    probability: float
    guess: str


def label_errors(trainer: RoundTrainer, count: int) -> list[Doubt]:
    """By cross-validation, since a model believes whatever it was trained on. Worst first."""
    examples, store, source = trainer.examples(), trainer.store, trainer.fitter.source
    if len(examples) < 2:
        return []
    rng = derive(trainer.seed, store.round, "doubts")
    fold, found = np.empty(len(examples), np.int64), []
    # Each class is dealt round the folds, so that a rare one is never all held out.
    fold[np.lexsort((rng.random(len(examples)), examples.labels))] = (
        np.arange(len(examples)) % FOLDS
    )
    for held in (fold == number for number in np.unique(fold)):
        network = trainer.train_without(held, rng)
        chunks = Chunker(network).map(
            network.logits, source, examples.ids[held], network.anatomy.item_bytes
        )
        beliefs = np.concatenate(
            [trainer.fitter.task.probabilities(logits).cpu().numpy() for _, logits in chunks]
        )
        for id, label, p in zip(
            examples.ids[held].tolist(), examples.labels[held], beliefs, strict=True
        ):
            current, guess = store.classes[label], store.classes[p.argmax()]
            found.append(Doubt(id, source.key(id), current, float(p[label]), guess))
    disputed = [doubt for doubt in found if doubt.guess != doubt.current]
    return sorted(disputed, key=lambda doubt: doubt.probability)[:count]
