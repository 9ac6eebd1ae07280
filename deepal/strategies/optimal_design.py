"""Transductive experimental design (Yu et al., 2006), on the items that the model is unsure of.

Every class has the same features, so one linear model's uncertainty stands for them all.
"""

import torch
from torch import Tensor

NOISE = 1.0  # Of a label, beside features of length one. Chosen as in training/multilabel_probe.py.


def whitened(x: Tensor, labeled: Tensor) -> Tensor:
    """Rows z for x [n, D], where zᵢ · zⱼ is their covariance after regressing on `labeled`."""
    precision = labeled.T @ labeled / NOISE + torch.eye(x.shape[1], device=x.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(precision), x.T, upper=False).T


def reduce_variance(z: Tensor, matters: Tensor, tells: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Pick k rows j in turn, for the most tellsⱼ · Σᵢ mattersᵢ · cov(i, j)² / (var(j) + NOISE).

    z: [n, D], as `whitened` gives. matters, tells: [n]. Returns the rows, and what each gained.
    """
    z, free = z.clone(memory_format=torch.contiguous_format), torch.ones_like(tells).bool()
    variance, shared = z.square().sum(1), ((z @ (z.T @ (matters[:, None] * z))) * z).sum(1)
    rows, found = [], []
    for _ in range(k):
        gain, row = torch.where(free, tells * shared / (variance + NOISE), -1).max(0, keepdim=True)
        rows.append(row)
        found.append(gain)
        free.index_fill_(0, row, False)
        picked, total = z[row][0], variance[row] + NOISE
        with_it = z @ picked
        shared -= 2 * with_it * (z @ ((matters * with_it) @ z)) / total
        shared = (shared + (with_it / total).square() * (matters @ with_it.square())).clamp(min=0)
        variance -= with_it.square() / total
        z.addr_(with_it / -(total + (total * NOISE).sqrt()), picked)
    return torch.cat(rows), torch.cat(found)
