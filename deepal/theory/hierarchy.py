"""Hierarchical cluster sampling (Dasgupta and Hsu, 2008).

It labels uniformly within each cluster, so no region is ever out of its sight. A cluster that
proves mixed is split, and one that looks pure is sampled less.
"""

import numpy as np
from numpy.random import Generator
from scipy.cluster.hierarchy import linkage

from deepal.theory.inputs import Bools, Floats, Ints

BETA = 2
"""A cluster may take a label that is surely less than this many times as wrong as any other."""


class Hierarchy:
    """Ward's tree over N points, the labels under each node, and the clusters now in use.

    Nodes are numbered as in SciPy: the points first, and every parent after its children.
    Building the tree takes memory in proportion to N².
    """

    def __init__(self, features: Floats, classes: int) -> None:
        count = len(features)
        merges = linkage(features, "ward") if count > 1 else np.empty((0, 4))
        self.children = dict(enumerate(merges[:, :2].astype(int).tolist(), count))
        self.size = np.concatenate([np.ones(count), merges[:, 3]]).astype(int)
        self.root = len(self.size) - 1
        self.parent = {child: node for node, pair in self.children.items() for child in pair}
        # In `order`, each node's points lie side by side from its `start` on.
        self.start = np.zeros_like(self.size)
        for node, (left, right) in reversed(self.children.items()):
            self.start[[left, right]] = self.start[node], self.start[node] + self.size[left]
        self.order = np.argsort(self.start[:count])
        self.counts = np.zeros((len(self.size), classes), int)
        self.free = np.ones(count, bool)
        self.clusters = [self.root]

    def tell(self, point: int, label: int) -> None:
        self.free[point] = False
        self.counts[self._path_to_root(point), label] += 1

    def buy(self, labels: Ints, count: int, rng: Generator) -> Ints:
        """Draw `count` points one at a time, reading each one's label from `labels` [N]."""
        bought = []
        for _ in range(count):
            self.refine()
            point = self.draw(rng)[0]
            self.tell(point, labels[point])
            bought.append(point)
        self.refine()
        return np.array(bought, np.intp)

    def draw(self, rng: Generator) -> tuple[int, float]:
        """Take an unlabelled point, from a cluster drawn in proportion to its possible mistakes.

        Returns the point, and the upper bound on its cluster's error.
        """
        free = [points[self.free[points]] for points in map(self._members, self.clusters)]
        max_error = 1 - self._bounds(self.clusters)[0].max(1)
        weights = max_error * self.size[self.clusters] * [len(points) > 0 for points in free]
        cluster = rng.choice(len(free), p=weights / weights.sum())
        point = int(rng.choice(free[cluster]))
        self.free[point] = False
        return point, float(max_error[cluster])

    def refine(self) -> None:
        """Split the clusters wherever that lowers the estimated mistakes."""
        seen = np.flatnonzero(self.counts.any(1))
        nodes = seen[self._admissible(seen)]
        impurity = 1 - self.counts[nodes].max(1) / self.counts[nodes].sum(1)
        mistakes = self.size.astype(float)  # Without an admissible label, all count as wrong.
        mistakes[nodes] *= impurity
        better_split = set()
        for node in nodes[impurity > 0].tolist():
            if (apart := mistakes[self.children[node]].sum()) < mistakes[node]:
                mistakes[node] = apart
                better_split.add(node)
        pending, self.clusters = self.clusters, []
        while pending:
            if (node := pending.pop()) in better_split:
                pending += self.children[node]
            else:
                self.clusters.append(node)

    def predictions(self) -> Ints:
        """[N]. A cluster with no labels yet follows its nearest ancestor that has some."""
        found = np.zeros(len(self.free), np.intp)
        for cluster in self.clusters:
            counts = self.counts[self._path_to_root(cluster)]
            found[self._members(cluster)] = counts[counts.any(1).argmax()].argmax()
        own = self.counts[: len(found)]
        return np.where(own.any(1), own.argmax(1), found)

    def _bounds(self, nodes: Ints | list[int]) -> tuple[Floats, Floats]:
        """Lower and upper bounds [n, C] on each class's share. They meet when all is labelled."""
        counts = self.counts[nodes]
        seen = counts.sum(1, keepdims=True)
        share = counts / np.maximum(seen, 1)
        step = (1 - seen / self.size[nodes][:, None]) / np.maximum(seen, 1)
        slack = step + np.sqrt(step * share * (1 - share))
        return (share - slack).clip(min=0), (share + slack).clip(max=1)

    def _admissible(self, nodes: Ints) -> Bools:
        """[n]: whether the leading class may label the node."""
        low, high = self._bounds(nodes)
        return 1 - low.max(1) < BETA * (1 - np.sort(high, axis=1)[:, -2])

    def _members(self, node: int) -> Ints:
        return self.order[self.start[node] : self.start[node] + self.size[node]]

    def _path_to_root(self, node: int) -> list[int]:
        path = [node]
        while path[-1] != self.root:
            path.append(self.parent[path[-1]])
        return path
