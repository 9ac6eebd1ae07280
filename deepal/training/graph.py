"""The neighbour graph of a sample of the pool, and how further items join it."""

import warnings

import torch
from torch import Tensor
from torch.nn import functional

from deepal.inference.geometry import neighbours, neighbours_among, on_sphere, spans
from deepal.runtime.seeds import seeded

# Chosen on validation splits of the four data sets in benchmarks/datasets.py.
AXES, FLATTENING = 128, 0.7


class Evened:
    """Unit vectors on the main axes, partly whitened, so that no few axes decide what is near.

    points: those of `features` [n, D]. A call gives those of other items, on the same axes.
    """

    def __init__(self, features: Tensor) -> None:
        (unit,) = on_sphere(features)
        with seeded(0, unit.device):
            places, spreads, axes = torch.svd_lowrank(unit, min(AXES, *unit.shape))
        self.points = functional.normalize(places * spreads**FLATTENING, dim=1)
        self.centre = features.mean(0)
        used = spreads > 1e-5 * spreads[0]  # The rest are rounding errors.
        self.axes = axes * torch.where(used, spreads ** (FLATTENING - 1), 0)

    def __call__(self, features: Tensor) -> Tensor:
        return functional.normalize((features - self.centre) @ self.axes, dim=1)


class Graph:
    """matrix: D^−½ W D^−½, sparse, where W joins each point to its `count` nearest, both ways.

    An edge weighs one, and one more for each neighbour that its ends share (Jarvis and Patrick,
    1973). Edges across classes share few.
    """

    def __init__(self, points: Tensor, count: int) -> None:
        distances, near = neighbours(points, count)
        self.points, self.near, self.reach = points, near, distances[:, -1]
        rows = torch.arange(len(near), device=near.device).repeat_interleave(near.shape[1])
        edges = torch.stack([torch.cat([rows, near.flatten()]), torch.cat([near.flatten(), rows])])
        weights = self._weights(near).flatten().repeat(2)
        self.degrees = weights.new_zeros(len(near)).index_add_(0, edges[0], weights)
        scale = self.degrees.rsqrt()
        weights *= scale[edges[0]] * scale[edges[1]]
        with warnings.catch_warnings(action="ignore"):  # Of unchecked edges, and a layout in beta.
            size = len(near), len(near)
            matrix = torch.sparse_coo_tensor(edges, weights, size, check_invariants=False)
            self.matrix = matrix.to_sparse_csr()

    def edges_from(self, others: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes nearest to each of `others`, and what their edges would be in `matrix`.

        Both are [m, count]. The graph stays as it is, so the cost is m · n and not (m + n)².
        """
        distances, near = neighbours_among(others, self.points, self.near.shape[1])
        weights = self._weights(near) * (1 + (distances < self.reach[near]))  # Twice if mutual.
        degrees = weights.sum(1, keepdim=True) * (self.degrees[near] + weights)
        return near, weights * degrees.rsqrt()

    def _weights(self, near: Tensor) -> Tensor:
        """Of the edges from items to their `near` nodes."""
        weights = torch.ones_like(near, dtype=self.points.dtype)
        for part in spans(len(near), near.shape[1] ** 3):
            own = near[part]
            weights[part] += (self.near[own][..., None] == own[:, None, None]).sum((2, 3))
        return weights
