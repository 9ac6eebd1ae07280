"""Variance reduction by the last layer's Fisher information: BAIT (Ash et al., 2021)."""

from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from deepal.inference.geometry import blocks
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.parts import by_share
from deepal.strategies.shortlist import OnFeatures, picked

PARAMETERS = 512
MOST_CLASSES = 16
PRIOR = 0.01


def fisher_roots(features: Tensor, p: Tensor) -> Tensor:
    """[n, r, P], where an item's Fisher information, (diag p − ppᵀ) ⊗ φφᵀ, is rootᵀ root.

    Past `MOST_CLASSES` it is that of the top class against the rest (Huseljic et al., 2024).
    """
    if p.shape[1] > MOST_CLASSES:
        top = p.amax(1, keepdim=True)
        return ((top * (1 - top)).sqrt() * features)[:, None]
    eye = torch.eye(p.shape[1], dtype=p.dtype, device=p.device)
    by_class = p.sqrt()[:, :, None] * (eye - p[:, None])
    return (by_class[..., None] * features[:, None, None]).flatten(2)


def information(features: Tensor, p: Tensor) -> Tensor:
    """[P, P]: the sum of the items' Fisher information."""
    parts = zip(*(blocks(x, MOST_CLASSES * PARAMETERS) for x in (features, p)), strict=True)
    roots = (fisher_roots(*part).flatten(0, 1) for part in parts)
    return torch.stack([root.T @ root for root in roots]).sum(0)


class Variance:
    """tr(A · target), where A is the inverse of the information held, as items come and go.

    With V an item's root, adding it lowers the trace by tr((I + V A Vᵀ)⁻¹ · V A target A Vᵀ).
    Woodbury's identity keeps both small matrices current for all items, in one pass over them.
    """

    def __init__(self, roots: Tensor, held: Tensor, target: Tensor) -> None:
        self.roots, self.target, self.inverse = roots, target, torch.linalg.inv(held)
        self.eye = torch.eye(roots.shape[1], dtype=roots.dtype, device=roots.device)
        solved = roots @ self.inverse
        self.own, self.reach = solved @ roots.mT, solved @ target @ solved.mT

    def fall(self, sign: int, rows: Tensor) -> Tensor:
        """How far the trace falls if each of `rows` is added (+1) or taken out (−1)."""
        steps = torch.linalg.solve(sign * self.eye + self.own[rows], self.reach[rows])
        return steps.diagonal(dim1=1, dim2=2).sum(1)

    def change(self, sign: int, row: Tensor) -> None:
        u = self.inverse @ self.roots[row].T
        middle = torch.linalg.inv(sign * self.eye + self.own[row])
        pulled = self.target @ u
        x, y = (self.roots @ torch.cat([u, self.inverse @ pulled], dim=1)).chunk(2, dim=2)
        step = x @ middle
        self.own -= step @ x.mT
        self.reach += (step @ (u.T @ pulled) - y) @ step.mT - step @ y.mT
        self.inverse -= u @ middle @ u.T


def bait(roots: Tensor, held: Tensor, target: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Add 2k items greedily, then take out the k that are missed least."""
    variance = Variance(roots, held, target)
    chosen = torch.zeros(len(roots), dtype=torch.bool, device=roots.device)
    added = min(2 * k, len(roots))
    for sign in [1] * added + [-1] * (added - k):
        rows = (chosen == (sign < 0)).nonzero()[:, 0]
        row = rows[variance.fall(sign, rows).argmax()]
        variance.change(sign, row)
        chosen[row] = sign > 0
    rows = chosen.nonzero()[:, 0]
    missed, order = (-variance.fall(-1, rows)).sort(descending=True, stable=True)
    return rows[order], missed


@dataclass(kw_only=True)
class Bait(OnFeatures):
    """On the features' leading principal components, as many as `PARAMETERS` allows."""

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, logits = pool.features_and_logits(ids)
        known, known_logits = pool.features_and_logits(pool.labeled)
        classes = logits.shape[1]
        width = PARAMETERS // (classes if classes <= MOST_CLASSES else 1)
        # Many small updates follow, and in float32 their errors would pile up.
        features, known = features.double(), known.double()
        scale = features.square().sum(1).mean().sqrt().clamp(min=1e-12)
        axes = torch.linalg.eigh(features.T @ features).eigenvectors[:, -width:] / scale
        features, p = features @ axes, logits.double().softmax(1)
        held = information(known @ axes, known_logits.double().softmax(1))
        held.diagonal().add_(PRIOR)
        target = information(features, p) / len(ids)

        def pick(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
            places, missed = bait(fisher_roots(features[rows], p[rows]), held, target, count)
            held.add_(information(features[rows[places]], p[rows[places]]))  # For the next part.
            return places, missed

        return picked(ids, *by_share(self.dealt(len(ids), k, features.device), k, pick))
