"""The neighbour graph of a sample of the pool, and how further items join it."""

import warnings
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor
from torch.nn import functional

from deepal.data import Source
from deepal.data.source import digest, require_finite
from deepal.data.transfer import load
from deepal.inference.geometry import WhitenedPCA, neighbours, spans
from deepal.models import Network
from deepal.records import Ids
from deepal.runtime.seeds import seeded

# Chosen on validation splits of the data sets in benchmarks/.
NEIGHBOURS, AXES, FLATTENING = 15, 128, 0.7
SMOOTH_AXES, SMOOTHNESS = 256, 0.97
SMALL_GRAPH = 8000  # Up to this many nodes, building it again costs less than the rest of a round.
KEPT_GRAPHS = 3


def propagate(graph: Tensor, seeds: Tensor, alpha: float, iterations: int) -> Tensor:
    """Approaches (I − alpha · graph)⁻¹ seeds. seeds: [n, C]."""
    spread = seeds
    for _ in range(iterations):
        spread = _addmm(seeds, graph, spread, alpha)
    return spread


def addmm_by_edges(start: Tensor, graph: Tensor, x: Tensor, alpha: float) -> Tensor:
    """start + alpha · graph x. CUDA's own sparse product may round differently each time."""
    edges, total = graph.to_sparse_coo(), start.clone()
    (rows, columns), weights = edges.indices(), edges.values()[:, None]
    for part in spans(len(rows), x.shape[1]):
        total.index_add_(0, rows[part], weights[part] * x[columns[part]], alpha=alpha)
    return total


def _addmm(start: Tensor, graph: Tensor, x: Tensor, alpha: float) -> Tensor:
    exact = graph.is_cuda and torch.are_deterministic_algorithms_enabled()
    return (addmm_by_edges if exact else torch.addmm)(start, graph, x, alpha=alpha)


class Nodes:
    """A sample of the pool and its neighbour graph, which is rebuilt when the sample changes.

    Labelled items outside the sample become nodes only while the graph is small.
    view: maps items to the vectors that are kept and compared.
    """

    def __init__(
        self, source: Source, network: Network, view: Callable[[Tensor], Tensor] = lambda x: x
    ) -> None:
        self.source, self.network, self.view = source, network, view
        self.ids = np.empty(0, np.int64)

    def connect(self, labeled: Ids, sample: Ids) -> None:
        outside = np.setdiff1d(labeled, sample)
        ids = np.union1d(sample, outside[: max(0, SMALL_GRAPH - len(sample))])
        if not np.array_equal(ids, self.ids):
            self.ids = ids[:0]  # After an interruption, a half-built graph must not be used.
            self.items = self.load(ids)
            # In a small pool, that many neighbours would reach across classes.
            count = min(NEIGHBOURS, max(3, len(ids) // (5 * self.network.anatomy.classes)))
            self.whitened, self.graph = _graph_of(self.items.flatten(1).float(), count)
            self.ids = ids

    def load(self, ids: Ids) -> Tensor:
        items = load(self.source, ids, self.network.device)
        require_finite(items, ids, self.source)
        return self.view(items)


class Graph:
    """matrix: D^−½ W D^−½, sparse, where W joins each point to its `count` nearest, both ways.

    An edge weighs one, and one more for each neighbour that its ends share (Jarvis and Patrick,
    1973). Edges across classes share few.
    """

    def __init__(self, points: Tensor, count: int) -> None:
        distances, near = neighbours(points, count)
        self.points, self.near, self.radius = points, near, distances[:, -1]
        rows = torch.arange(len(near), device=near.device).repeat_interleave(near.shape[1])
        edges = torch.stack([torch.cat([rows, near.flatten()]), torch.cat([near.flatten(), rows])])
        weights = self._weights(near).flatten().repeat(2)
        self.degrees = weights.new_zeros(len(near)).index_add_(0, edges[0], weights)
        scale = self.degrees.rsqrt()
        weights *= scale[edges[0]] * scale[edges[1]]
        with warnings.catch_warnings(action="ignore"):  # torch warns that CSR is in beta.
            size = len(near), len(near)
            matrix = torch.sparse_coo_tensor(edges, weights, size, check_invariants=False)
            self.matrix = matrix.to_sparse_csr()

    @cached_property
    def smooth_features(self) -> Tensor:
        """[n, r]: unit rows whose products approach (I − SMOOTHNESS · matrix)⁻², normalised.

        They lie on the leading eigenvectors, found by subspace iteration.
        """
        count = len(self.points)
        with seeded(0, self.points.device):
            axes = torch.randn(count, min(SMOOTH_AXES, count), device=self.points.device)
        for _ in range(3):
            for _ in range(4):  # The shift keeps the most negative eigenvalues out.
                axes = _addmm(0.3 * axes, self.matrix, axes, 1)
            axes = torch.linalg.qr(axes).Q.contiguous()
        values, rotation = torch.linalg.eigh(axes.T @ _addmm(0 * axes, self.matrix, axes, 1))
        return functional.normalize(axes @ rotation / (1 - SMOOTHNESS * values))

    def edges_from(self, others: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes nearest to each of `others`, and what their edges would be in `matrix`.

        Both are [m, count]. The graph stays as it is, so the cost is m · n and not (m + n)².
        """
        distances, near = neighbours(others, self.near.shape[1], among=self.points)
        weights = self._weights(near) * (1 + (distances < self.radius[near]))  # Twice if mutual.
        degrees = weights.sum(1, keepdim=True) * (self.degrees[near] + weights)
        return near, weights * degrees.rsqrt()

    def _weights(self, near: Tensor) -> Tensor:
        """[m, count]: the weights of the edges from m items to their `near` nodes."""
        weights = torch.ones_like(near, dtype=self.points.dtype)
        for part in spans(len(near), near.shape[1] ** 3):
            own = near[part]
            weights[part] += (self.near[own][..., None] == own[:, None, None]).sum((2, 3))
        return weights


def _identity(features: Tensor, count: int) -> object:
    content = digest(features.cpu().numpy().tobytes())
    return (
        content,
        features.shape,
        features.device,
        count,
        torch.are_deterministic_algorithms_enabled(),
    )


@cached(LRUCache(KEPT_GRAPHS), key=_identity)
def _graph_of(features: Tensor, count: int) -> tuple[WhitenedPCA, Graph]:
    """The jobs of a sweep on one data set share it, since no seed has a part in it."""
    whitened = WhitenedPCA(features, AXES, FLATTENING)
    return whitened, Graph(whitened.points, count)
