"""Label propagation (Zhou et al., 2004), whose guesses the model trains on (Iscen et al., 2019)."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.data import Source
from deepal.data.transfer import send
from deepal.inference.geometry import spans
from deepal.learners.examples import Examples, shuffled
from deepal.learners.graph import Nodes, propagate
from deepal.models import Network
from deepal.records import Ids

# Chosen on validation splits of the digits, Fashion-MNIST and CIFAR-10.
ALPHA, ITERATIONS = 0.9, 30
SHARPNESS, BALANCE = 10, 0.75
BATCH = 256
EQUAL_WEIGHT_LABELS = 500  # With this many, labels and pseudo-labels weigh the same in the loss.


class Propagation:
    """For feature vectors. An item outside the graph hands its label to its nearest nodes."""

    def __init__(self, source: Source, network: Network) -> None:
        self.network, self.nodes = network, Nodes(source, network)

    def prepare(self, examples: Examples, sample: Ids, rng: Generator) -> Callable[[], Tensor]:
        """Returns the loss on one more batch of the sample, some of which may be labelled."""
        device = self.network.device
        self.nodes.connect(examples.ids, sample)
        targets = self.guess(examples)
        weight = EQUAL_WEIGHT_LABELS / max(len(examples), EQUAL_WEIGHT_LABELS / 10)
        batches = shuffled(len(self.nodes.ids), BATCH, rng)

        def loss() -> Tensor:
            rows = send(next(batches), device)
            logits = self.network.logits(self.nodes.items[rows])
            return weight * functional.cross_entropy(logits, targets[rows])

        return loss

    def guess(self, examples: Examples) -> Tensor:
        """[n, C]: each node's soft label. A node that no label reaches has zeros."""
        device, classes = self.network.device, self.network.anatomy.classes
        inside = np.isin(examples.ids, self.nodes.ids)
        rows = send(np.searchsorted(self.nodes.ids, examples.ids[inside]), device)
        seeds = torch.zeros(len(self.nodes.ids), classes, device=device)
        seeds[rows, send(examples.labels[inside], device)] = 1
        outside = self._seeds_from_outside(examples.ids[~inside], examples.labels[~inside])
        spread = propagate(self.nodes.graph.matrix, seeds + ALPHA * outside, ALPHA, ITERATIONS)
        # Active picks do not follow the class frequencies, so the classes are partly rebalanced.
        spread /= spread.sum(0).clamp(min=1e-12) ** BALANCE
        spread[rows] = seeds[rows]
        return functional.normalize(functional.normalize(spread, p=1, eps=1e-30) ** SHARPNESS, p=1)

    def _seeds_from_outside(self, ids: Ids, labels: Ids) -> Tensor:
        """[n, C]: what labelled items outside the graph would give its nodes in one step."""
        device, classes = self.network.device, self.network.anatomy.classes
        outside = torch.zeros(len(self.nodes.ids), classes, device=device)
        for part in spans(len(ids), self.nodes.items[0].numel()):
            points = self.nodes.whitened(self.nodes.load(ids[part]).flatten(1).float())
            near, weights = self.nodes.graph.edges_from(points)
            places = near * classes + send(labels[part], device)[:, None]
            outside.view(-1).index_add_(0, places.flatten(), weights.flatten())
        return outside
