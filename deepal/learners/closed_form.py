"""The learner that solves for a linear head, with no gradient steps."""

import copy
from functools import cached_property
from typing import Self

from numpy.random import Generator

from deepal.learners.examples import Examples
from deepal.learners.lightning import LightningLearner
from deepal.learners.multilabel_probe import MultiLabelProbe
from deepal.learners.probe import LEAST_NODES, Probe
from deepal.records import Ids


class ClosedFormLearner(LightningLearner):
    """It needs a sample of the pool. A fit without one, as of an ensemble's member, takes steps."""

    @cached_property
    def probe(self) -> Probe | MultiLabelProbe:
        kind = MultiLabelProbe if self.network.multilabel else Probe
        return kind(self.source, self.network, self.names)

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
        return self.probe.fit(examples, unlabeled, rng)

    def twin(self, seed: int) -> Self:
        twin = super().twin(seed)
        twin.probe = copy.copy(self.probe)  # It shares the neighbour graph.
        twin.probe.network = twin.network
        return twin
