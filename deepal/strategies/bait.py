"""Variance reduction by the last layer's Fisher information: BAIT (Ash et al., 2021)."""

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.inference.geometry import blocks
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.shortlist import FeatureStrategy, by_share

PARAMETERS = 512  # Of the last layer, after its features are reduced to their principal axes.
MOST_CLASSES = 16
PRIOR = 0.01


def fisher_roots(features: Tensor, p: Tensor) -> Tensor:
    """[n, r, P], where an item's Fisher information, (diag p − ppᵀ) ⊗ φφᵀ, is rootᵀ root.

    Past `MOST_CLASSES`, its trace stands for diag p − ppᵀ. That is largest for an item like no
    labelled class, which the top class against the rest would pass over.
    """
    if p.shape[1] > MOST_CLASSES:
        trace = (p * (1 - p)).sum(1, keepdim=True)
        return (trace.sqrt() * features)[:, None]
    eye = torch.eye(p.shape[1], dtype=p.dtype, device=p.device)
    by_class = p.sqrt()[:, :, None] * (eye - p[:, None])
    return (by_class[..., None] * features[:, None, None]).flatten(2)


def information(features: Tensor, p: Tensor) -> Tensor:
    """[P, P]: the sum of the items' Fisher information."""
    parts = zip(*(blocks(x, MOST_CLASSES * PARAMETERS) for x in (features, p)), strict=True)
    roots = (fisher_roots(*part).flatten(0, 1) for part in parts)
    return torch.stack([root.T @ root for root in roots]).sum(0)


class TraceObjective:
    """tr(A · target), where A is the inverse of `fisher`, as items are added or removed.

    With V an item's root, adding it lowers the trace by tr((I + inner)⁻¹ · outer), where
    inner = V A Vᵀ and outer = V A target A Vᵀ. Woodbury's identity updates both for all items.
    """

    def __init__(self, roots: Tensor, fisher: Tensor, target: Tensor) -> None:
        self.roots, self.target, self.inverse = roots, target, torch.linalg.inv(fisher)
        self.eye = torch.eye(roots.shape[1], dtype=roots.dtype, device=roots.device)
        solved = roots @ self.inverse
        self.inner, self.outer = solved @ roots.mT, solved @ target @ solved.mT

    def decrease(self, sign: int, rows: Tensor) -> Tensor:
        """How far the trace falls if each of `rows` is added (+1) or taken out (−1)."""
        steps = torch.linalg.solve(sign * self.eye + self.inner[rows], self.outer[rows])
        return steps.diagonal(dim1=1, dim2=2).sum(1)

    def update(self, sign: int, row: Tensor) -> None:
        u = self.inverse @ self.roots[row].T
        middle = torch.linalg.inv(sign * self.eye + self.inner[row])
        target_u = self.target @ u
        x, y = (self.roots @ torch.cat([u, self.inverse @ target_u], dim=1)).chunk(2, dim=2)
        step = x @ middle
        self.inner -= step @ x.mT
        self.outer += (step @ (u.T @ target_u) - y) @ step.mT - step @ y.mT
        self.inverse -= u @ middle @ u.T


def bait(roots: Tensor, fisher: Tensor, target: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Add 2k items greedily, then remove the k whose removal costs least.

    roots: [n, r, P]. fisher, target: [P, P], the information of the labels and of the pool.
    """
    variance = TraceObjective(roots, fisher, target)
    chosen = torch.zeros(len(roots), dtype=torch.bool, device=roots.device)
    added = min(2 * k, len(roots))
    for sign in [1] * added + [-1] * (added - k):
        rows = (chosen == (sign < 0)).nonzero()[:, 0]
        row = rows[variance.decrease(sign, rows).argmax()]
        variance.update(sign, row)
        chosen[row] = sign > 0
    rows = chosen.nonzero()[:, 0]
    losses, order = (-variance.decrease(-1, rows)).sort(descending=True, stable=True)
    return rows[order], losses


class Bait(FeatureStrategy):
    """On the features' leading principal components, as many as `PARAMETERS` allows."""

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, logits = pool.features_and_logits(ids)
        labeled, labeled_logits = pool.features_and_logits(pool.labeled)
        classes = logits.shape[1]
        width = PARAMETERS // (classes if classes <= MOST_CLASSES else 1)
        # Many small updates follow, and in float32 their errors would pile up.
        features, labeled = features.double(), labeled.double()
        scale = features.square().sum(1).mean().sqrt().clamp(min=1e-12)
        axes = torch.linalg.eigh(features.T @ features).eigenvectors[:, -width:] / scale
        features, p = features @ axes, logits.double().softmax(1)
        fisher = information(labeled @ axes, labeled_logits.double().softmax(1))
        fisher.diagonal().add_(PRIOR)
        target = information(features, p) / len(ids)

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            positions, losses = bait(fisher_roots(features[rows], p[rows]), fisher, target, count)
            picked = rows[positions]
            fisher.add_(information(features[picked], p[picked]))  # For the next part.
            return positions, losses

        return by_share(ids, self.interleaved(len(ids), k, features.device), k, pick)
