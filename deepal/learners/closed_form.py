"""The learner that solves for a linear head, with no gradient steps."""

import copy
from functools import cached_property
from typing import Self

from numpy.random import Generator

from deepal.data import Source
from deepal.learners.examples import Examples
from deepal.learners.layer_weights import LayerWeights
from deepal.learners.lightning import LightningLearner
from deepal.learners.multilabel_probe import MultiLabelProbe
from deepal.learners.poses import MOST_POSED
from deepal.learners.probe import LEAST_NODES, Probe
from deepal.records import Ids
from deepal.store.figures import weight_column


class ClosedFormLearner(LightningLearner):
    """It needs a sample of the pool. A fit without one, as of an ensemble's member, takes steps.

    posed: the features of the items in a second pose, where those may train the head too.
    """

    posed: Source | None = None

    @cached_property
    def probe(self) -> Probe | MultiLabelProbe:
        kind = MultiLabelProbe if self.network.multilabel else Probe
        return kind(self.source, self.network, self.names)

    @cached_property
    def layer_weights(self) -> LayerWeights | None:
        return LayerWeights(self.source, self.network) if self.config.layer_names else None

    def fit(
        self,
        examples: Examples,
        rng: Generator,
        unlabeled: Ids | None = None,
        validation: Examples | None = None,
        fresh: bool = True,
    ) -> dict[str, float]:
        if unlabeled is None or len(unlabeled) < LEAST_NODES:
            return super().fit(examples, rng, unlabeled, validation, fresh)
        measures = {}
        if self.layer_weights:
            weights, have_changed = self.layer_weights.fit(examples, unlabeled)
            columns = (weight_column(name) for name in self.config.layer_names or ())
            measures = dict(zip(columns, weights, strict=True))
            if have_changed:
                vars(self).pop("probe", None)  # With its neighbour graph.
        if isinstance(self.probe, Probe) and self.posed and 1 < len(examples) <= MOST_POSED:
            posed = self.posed.fetch(examples.ids).to(self.network.device)
            return self.probe.fit(examples, unlabeled, rng, posed) | measures
        if examples or self.names:
            return self.probe.fit(examples, unlabeled, rng) | measures
        return measures

    def prepare(self, ids: Ids, labels: int) -> None:
        if self.posed and labels + len(ids) <= MOST_POSED:
            self.posed.fetch(ids)

    def twin(self, seed: int) -> Self:
        twin = super().twin(seed)
        twin.layer_weights = None  # It keeps the weights that this one has found.
        twin.posed, twin.probe = self.posed, copy.copy(self.probe)  # It shares the neighbour graph.
        twin.probe.network = twin.network
        return twin
