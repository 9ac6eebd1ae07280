"""Measuring the model: on a test set, on the audit, and by active testing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from deepal.data import Source
from deepal.data.relabel import REMOVED
from deepal.data.source import spread
from deepal.evaluation.estimates import by_group, lure_weights, weighted_interval
from deepal.evaluation.overlap import Overlap
from deepal.inference.chunks import Chunker
from deepal.inference.geometry import nearest, on_sphere
from deepal.inference.predictions import predict
from deepal.inference.task import Task, is_right
from deepal.learners.examples import Examples
from deepal.learners.strangeness import vectors_of
from deepal.models import Network
from deepal.pool import Pool
from deepal.records import Ids, Query

# Added to each expected loss, since a model can be sure and wrong. It bounds the weights.
LOSS_FLOOR = 0.1
NOTABLE_GAP, LEAST_IN_HALF, MOST_COMPARED = 0.15, 15, 5000
# A test set with more of the pool's groups was not split by group. It counts whole, and says so.
MOST_RELATED = 0.9


@dataclass
class Evaluator:
    """The only reader of the test set's labels, which are recorded and steer nothing.

    No figure counts a copy of a trained item, and the audit no item of a trained group.
    taught: a teacher's label for each test item, where a teacher gives the labels.
    """

    task: Task
    classes: Sequence[str]
    network: Network
    source: Source
    chunker: Chunker
    overlap: Overlap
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
        related = usable & self.overlap.test_of_pool_groups
        if related.sum() > MOST_RELATED * usable.sum():
            found = _counts(test_shares_groups=related)
        else:
            found, usable = _counts(test_of_pool_groups=related), usable & ~related
        found |= _counts(test_copies=(copies := usable & self.overlap.copies_in_test_set()))
        if not (usable := usable & ~copies).any():
            return found
        found |= self.task.metrics(guess[usable], confidence[usable], self.test_truth[usable])
        if self.taught is not None:
            predicted = np.array(self.task.decode(guess, self.classes), object)
            found["teacher_agreement"] = float(np.mean((predicted == self.taught)[usable]))
        return found

    def on_audit(self, audit: Examples, unanswered: int, trained: Ids) -> dict[str, float]:
        """With groups, the accuracy is that of a new group, and else that of this pool."""
        copies = self.overlap.copies_in_pool(audit.ids)
        found = _counts(copies=copies)
        if len(audit := audit.take(~copies)):
            guess, confidence = predict(self.network, self.source, audit.ids, self.chunker)
            right, groups = is_right(guess, audit.labels), self.overlap.groups_of(audit.ids)
            mean, low, high, count = by_group(right, groups)
            found |= self.task.metrics(guess, confidence, audit.labels) | {"accuracy": mean}
            found |= {"low": low, "high": high, "items": len(audit), "open": unanswered}
            if groups is None:
                found |= self._near_and_far(audit.ids, right, trained)
            else:
                found["groups"] = count
        return {f"audit_{name}": value for name, value in found.items()}

    def on_checks(self, query: Query, answered: Examples) -> dict[str, float]:
        """The accuracy on the items that `query` was drawn from, with its interval."""
        known = np.isin(query.ids, answered.ids)
        copies = known & self.overlap.copies_in_pool(query.ids)
        found = _counts(checked_copies=copies)
        if not (known := known & ~copies).any():
            return found
        ids = query.ids[known]
        right = is_right(self.guess(ids), answered.labels[np.searchsorted(answered.ids, ids)])
        if query.probabilities is None:  # They were drawn by group.
            mean, low, high, groups = by_group(right, self.overlap.groups_of(ids))
            figures = {"accuracy": mean, "low": low, "high": high, "groups": groups}
            return found | {f"checked_{k}": v for k, v in (figures | {"items": len(ids)}).items()}
        weights = lure_weights(query.probabilities, query.population)[known]
        least_likely = query.probabilities * LOSS_FLOOR / query.scores.clip(min=LOSS_FLOOR)
        max_weight = lure_weights(least_likely, query.population).max()
        if not known.all():  # Renormalise, so that items like the skipped ones do not count.
            weights, max_weight = weights / weights.mean(), max_weight / min(weights.mean(), 1)
        losses = weights * ~right
        least, most = weighted_interval(losses, max_weight)
        error = losses.std(ddof=1) / np.sqrt(len(losses)) if len(losses) > 1 else 1.0
        return found | {
            "checked_accuracy": float(max(1 - losses.mean(), 0)),
            "checked_error": float(error),
            "checked_low": 1 - most,
            "checked_high": 1 - least,
            "checked_items": len(losses),
        }

    def _near_and_far(self, ids: Ids, right: np.ndarray, trained: Ids) -> dict[str, float]:
        """The accuracy of the halves nearer to and further from `trained`, if those differ much.

        That is the sign of bursts that no group names. New images are more like the far half.
        """
        if len(ids) < 2 * LEAST_IN_HALF or not len(trained) or not self.network.described_width:
            return {}
        compared = trained[spread(len(trained), MOST_COMPARED)]
        own, known = (vectors_of(self.network, self.source, some) for some in (ids, compared))
        order = nearest(*on_sphere(own, known))[0].argsort(stable=True).cpu().numpy()
        near, far = (float(right[half].mean()) for half in np.array_split(order, 2))
        standard_error = 2 * right.std() / np.sqrt(len(right))  # of the gap
        is_notable = near - far > min(NOTABLE_GAP, 2 * standard_error)
        return {"near_accuracy": near, "far_accuracy": far} if is_notable else {}


def _counts(**masks: np.ndarray) -> dict[str, float]:
    """A column appears only once something is left out."""
    return {name: int(mask.sum()) for name, mask in masks.items() if mask.any()}


def draw_checks(pool: Pool, count: int, rng: Generator) -> Query:
    """Active testing (Kossen et al., 2021): draw items by the model's expected 0/1 loss."""
    drawn = pool.draw(count, "least_confidence", rng, plus=LOSS_FLOOR)
    return replace(drawn, population=len(pool))
