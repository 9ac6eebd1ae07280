"""Measuring the model: on a test set, on the audit, and by active testing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from deepal.data import Source
from deepal.data.relabel import REMOVED
from deepal.evaluation.estimates import interval, lure_weights, weighted_interval
from deepal.inference.chunks import Chunker
from deepal.inference.predictions import predict
from deepal.inference.task import Task, is_right
from deepal.learners.examples import Examples
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Ids, Query

# Added to each expected loss, since a model can be sure and wrong. It bounds the weights.
LOSS_FLOOR = 0.1


@dataclass
class Evaluator:
    """The only reader of the test set's labels, which are recorded and steer nothing.

    taught: a teacher's label for each test item, where a teacher gives the labels.
    """

    task: Task
    classes: Sequence[str]
    network: Network
    source: Source
    chunker: Chunker
    test: Source | None
    test_truth: Ids | None
    taught: np.ndarray | None = None

    def of(self, network: Network, source: Source, test: Source | None) -> Self:
        """Return the evaluator for another model, which takes the items in another form."""
        return replace(self, network=network, source=source, test=test, chunker=Chunker(network))

    def guess(self, ids: Ids) -> Ids:
        return predict(self.network, self.source, ids, self.chunker)[0]

    def on_test_set(self) -> dict[str, float]:
        if self.test is None or self.test_truth is None:
            return {}
        everything = np.arange(len(self.test))
        guess, confidence = predict(self.network, self.test, everything, self.chunker)
        usable = ~self.test.failed(everything) & ~is_right(self.test_truth, np.array(REMOVED))
        if not usable.any():
            return {}
        found = self.task.metrics(guess[usable], confidence[usable], self.test_truth[usable])
        if self.taught is not None:
            predicted = np.array(self.task.decode(guess, self.classes), object)
            found["teacher_agreement"] = float(np.mean((predicted == self.taught)[usable]))
        return found

    def on_audit(self, audit: Examples, unanswered: int) -> dict[str, float]:
        if not len(audit):
            return {}
        guess, confidence = predict(self.network, self.source, audit.ids, self.chunker)
        low, high = interval(int(is_right(guess, audit.labels).sum()), len(audit))
        found = self.task.metrics(guess, confidence, audit.labels)
        found |= {"low": low, "high": high, "items": len(audit), "open": unanswered}
        return {f"audit_{name}": value for name, value in found.items()}

    def on_checks(self, query: Query, answered: Examples) -> dict[str, float]:
        """The accuracy on the items that `query` was drawn from, with its interval."""
        assert query.probabilities is not None
        known = np.isin(query.ids, answered.ids)
        if not known.any():
            return {}
        weights = lure_weights(query.probabilities, query.population)[known]
        least_likely = query.probabilities * LOSS_FLOOR / query.scores.clip(min=LOSS_FLOOR)
        max_weight = lure_weights(least_likely, query.population).max()
        if not known.all():  # Renormalise, so that items like the skipped ones do not count.
            weights, max_weight = weights / weights.mean(), max_weight / min(weights.mean(), 1)
        truth = answered.labels[np.searchsorted(answered.ids, query.ids[known])]
        losses = weights * ~is_right(self.guess(query.ids[known]), truth)
        least, most = weighted_interval(losses, max_weight)
        error = losses.std(ddof=1) / np.sqrt(len(losses)) if len(losses) > 1 else 1.0
        return {
            "checked_accuracy": float(max(1 - losses.mean(), 0)),
            "checked_error": float(error),
            "checked_low": 1 - most,
            "checked_high": 1 - least,
            "checked_items": len(losses),
        }


def draw_checks(pool: Pool, count: int, rng: Generator) -> Query:
    """Active testing (Kossen et al., 2021): draw items by the model's expected 0/1 loss."""
    drawn = pool.draw(count, "least_confidence", rng, plus=LOSS_FLOOR)
    return replace(drawn, population=len(pool))
