"""Label propagation (Zhou et al., 2004), whose guesses the model trains on (Iscen et al., 2019)."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from deepal.data import Source
from deepal.data.source import require_finite
from deepal.data.transfer import load, send
from deepal.inference.geometry import spans
from deepal.models import Network
from deepal.records import Ids
from deepal.training.examples import Examples, shuffled
from deepal.training.graph import Evened, Graph

# Chosen on validation splits of the four data sets in benchmarks/datasets.py.
NEIGHBOURS, ALPHA, ITERATIONS = 15, 0.9, 30
SHARPNESS, BALANCE = 10, 0.75
BATCH = 256
PARITY = 500  # With this many labels, they and the guesses weigh the same in the loss.
SMALL_GRAPH = 8000  # Up to this many nodes, building it again costs less than the rest of a round.


def propagate(graph: Tensor, seeds: Tensor, alpha: float, iterations: int) -> Tensor:
    """Approaches (I − alpha · graph)⁻¹ seeds. seeds: [n, C]."""
    exact = graph.is_cuda and torch.are_deterministic_algorithms_enabled()
    spread = seeds
    for _ in range(iterations):
        spread = (addmm_by_edges if exact else torch.addmm)(seeds, graph, spread, alpha=alpha)
    return spread


def addmm_by_edges(start: Tensor, graph: Tensor, x: Tensor, alpha: float) -> Tensor:
    """start + alpha · graph x. CUDA's own sparse product may round differently each time."""
    edges, total = graph.to_sparse_coo(), start.clone()
    (rows, columns), weights = edges.indices(), edges.values()[:, None]
    for part in spans(len(rows), x.shape[1]):
        total.index_add_(0, rows[part], weights[part] * x[columns[part]], alpha=alpha)
    return total


class Propagation:
    """For feature vectors. The graph depends on its nodes alone, and lasts while they do.

    They are a sample of the pool. Labelled items outside it become nodes only while the graph
    is small. Each of the others hands its label to its nearest nodes.
    """

    def __init__(self, source: Source, network: Network) -> None:
        self.source, self.network = source, network
        self.nodes = np.empty(0, np.int64)

    def prepare(self, examples: Examples, sample: Ids, rng: Generator) -> Callable[[], Tensor]:
        """Returns the loss on one more batch of the sample, some of which may be labelled."""
        device = self.network.device
        outside = np.setdiff1d(examples.ids, sample)
        self._connect(np.union1d(sample, outside[: max(0, SMALL_GRAPH - len(sample))]))
        targets = self.guess(examples)
        weight = PARITY / max(len(examples), PARITY / 10)
        batches = shuffled(len(self.nodes), BATCH, rng)

        def loss() -> Tensor:
            rows = send(next(batches), device)
            return weight * functional.cross_entropy(
                self.network.logits(self.items[rows]), targets[rows]
            )

        return loss

    def guess(self, examples: Examples) -> Tensor:
        """[n, C]: each node's soft label. A node that no label reaches has zeros."""
        device, classes = self.network.device, self.network.anatomy.classes
        inside = np.isin(examples.ids, self.nodes)
        rows = send(np.searchsorted(self.nodes, examples.ids[inside]), device)
        seeds = torch.zeros(len(self.nodes), classes, device=device)
        seeds[rows, send(examples.labels[inside], device)] = 1
        handed = self._handed(examples.ids[~inside], examples.labels[~inside])
        spread = propagate(self.graph.matrix, seeds + ALPHA * handed, ALPHA, ITERATIONS)
        # Active picks are no sample of the classes, so a class with many gets less of a head start.
        spread /= spread.sum(0).clamp(min=1e-12) ** BALANCE
        spread[rows] = seeds[rows]
        return functional.normalize(functional.normalize(spread, p=1, eps=1e-30) ** SHARPNESS, p=1)

    def _handed(self, ids: Ids, labels: Ids) -> Tensor:
        """[n, C]: what labelled items outside the graph would give its nodes in one step."""
        device, classes = self.network.device, self.network.anatomy.classes
        handed = torch.zeros(len(self.nodes), classes, device=device)
        for part in spans(len(ids), self.items[0].numel()):
            points = self.evened(self._load(ids[part]).flatten(1).float())
            near, weights = self.graph.edges_from(points)
            places = near * classes + send(labels[part], device)[:, None]
            handed.view(-1).index_add_(0, places.flatten(), weights.flatten())
        return handed

    def _connect(self, nodes: Ids) -> None:
        if not np.array_equal(nodes, self.nodes):
            self.nodes = nodes[:0]  # If this is interrupted, no half of a graph may be used.
            self.items = self._load(nodes)
            # In a small pool, that many neighbours would reach across classes.
            count = min(NEIGHBOURS, max(3, len(nodes) // (5 * self.network.anatomy.classes)))
            self.evened = Evened(self.items.flatten(1).float())
            self.graph = Graph(self.evened.points, count)
            self.nodes = nodes

    def _load(self, ids: Ids) -> Tensor:
        items = load(self.source, ids, self.network.device)
        require_finite(items, ids, self.source)
        return items
