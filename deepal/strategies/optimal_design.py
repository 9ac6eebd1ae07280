"""Transductive experimental design (Yu et al., 2006), on the items that the model is unsure of.

Every class has the same features, so one linear model's uncertainty stands for them all.
"""

import torch
from torch import Tensor

NOISE = 1.0  # A label's variance, for unit features. Chosen as in learners/multilabel_probe.py.


def whitened(x: Tensor, labeled: Tensor) -> Tensor:
    """Rows z for x [n, D], where zᵢ · zⱼ is their covariance after regressing on `labeled`."""
    precision = labeled.T @ labeled / NOISE + torch.eye(x.shape[1], device=x.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(precision), x.T, upper=False).T


def reduce_variance(
    z: Tensor, importance: Tensor, informativeness: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Greedily pick k rows j that explain most of the variance of all rows i.

    A pick gains informativenessⱼ · Σᵢ importanceᵢ · cov(i, j)² / (var(j) + NOISE).
    z: [n, D], from `whitened`. importance, informativeness: [n]. Returns the rows and their gains.
    """
    z = z.clone(memory_format=torch.contiguous_format)
    free = torch.ones_like(importance, dtype=torch.bool)
    variance, explained = z.square().sum(1), ((z @ (z.T @ (importance[:, None] * z))) * z).sum(1)
    rows, gains = [], []
    for _ in range(k):
        offered = informativeness * explained / (variance + NOISE)
        gain, row = torch.where(free, offered, -1).max(0, keepdim=True)
        rows.append(row)
        gains.append(gain)
        free.index_fill_(0, row, False)
        picked, total = z[row][0], variance[row] + NOISE
        covariance = z @ picked
        explained -= 2 * covariance * (z @ ((importance * covariance) @ z)) / total
        explained += (covariance / total).square() * (importance @ covariance.square())
        explained.clamp_(min=0)
        variance -= covariance.square() / total
        z.addr_(covariance / -(total + (total * NOISE).sqrt()), picked)
    return torch.cat(rows), torch.cat(gains)
