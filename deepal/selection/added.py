"""Finding out which of the images that were added to a pool are unlike its earlier ones."""

import logging

import numpy as np

from deepal.learners.round_trainer import RoundTrainer
from deepal.learners.strangeness import vectors_of
from deepal.runtime.seeds import derive
from deepal.store.events import AddedCompared

log = logging.getLogger(__name__)

# Fewer where the run does not wait for the pool to be embedded.
MOST_COMPARED, MOST_EMBEDDED = 10_000, 200
STRANGE = 0.5  # The familiarity below which an item counts as unlike the others.


def compare_added(trainer: RoundTrainer) -> AddedCompared:
    store, learner = trainer.store, trainer.learner
    first, rng = store.added_from, derive(trainer.seed, store.round, "added")
    assert first is not None
    count = store.items - first
    is_waiting = trainer.ready is not None or bool(learner.config.loop.subset)
    most = MOST_EMBEDDED if is_waiting or len(learner.source.shape) > 1 else MOST_COMPARED
    ids = np.setdiff1d(first + rng.choice(count, min(count, most), False), [*store.left_out])
    familiarity = trainer.familiarity(learner.network, learner.source, store.round - 1, below=first)
    if familiarity is None or not len(ids := ids.astype(np.int64)):
        return AddedCompared([])
    is_strange = (familiarity(vectors_of(learner.network, learner.source, ids)) < STRANGE).cpu()
    strange = ids[is_strange.numpy() & ~learner.source.failed(ids)]
    found = len(strange) if count <= most else round(len(strange) * count / len(ids))
    log.info(
        "Of %s added images, %s%s are unlike the earlier ones.%s",
        *(f"{count:,}", "about " * (count > most), f"{found:,}"),
        " The next batches ask about those first." * bool(found),
    )
    return AddedCompared(strange.tolist())
